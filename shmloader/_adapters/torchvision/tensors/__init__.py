"""torchvision's v2 kernels on tensors, each replaced by one native pass with the same bytes."""
