"""Whole batches of torchvision's datasets. The loader imports `datasets` when it meets one."""
