"""Lazy Pillow images, and the operations on them that run natively."""
