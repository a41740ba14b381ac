"""A drop-in for torch's loader: `from aioloader.torch import DataLoader`."""

from aioloader import extras

extras.check("torch", "torch", "aioloader.torch")

from aioloader.integrations.accelerate import patch_accelerate  # noqa: E402
from aioloader.integrations.torch.loader import DataLoader  # noqa: E402

__all__ = ["DataLoader", "patch_accelerate"]
