"""Shared memory: how it is made, and when a slot may be used again."""
