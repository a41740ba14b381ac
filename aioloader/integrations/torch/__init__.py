"""torch's `DataLoader` on our engine. These modules import torch."""
