"""Runs a dataset's own `__getitem__` once for each batch. It knows no library; adapters do."""
