"""A data loader on a ring of shared memory."""
