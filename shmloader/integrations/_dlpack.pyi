def deleter_address() -> int:
    """A DLPack deleter that sets the byte at `manager_ctx` to 1, without the GIL."""
