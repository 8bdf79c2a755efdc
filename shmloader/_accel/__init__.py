"""The accelerator core: ops, guards, self-checks, reasons and costs. It knows no library."""
