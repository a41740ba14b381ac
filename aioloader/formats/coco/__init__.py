"""Detection datasets in COCO's format."""
