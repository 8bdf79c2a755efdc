"""Training recipes under torch's loader, shmloader and other libraries."""
