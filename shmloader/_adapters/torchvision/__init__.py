"""torchvision's and timm's transforms, run natively. No other part of `vision` imports torch."""
