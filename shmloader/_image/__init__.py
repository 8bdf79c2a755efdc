"""Decoders, the lazy view of an image, and its kernels. It knows no library."""
