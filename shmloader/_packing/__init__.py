"""Mixing, packing and batching by length, from tables that can be read anywhere."""
