"""Decoded pixels in memory that all workers, and all ranks of a machine, share."""
