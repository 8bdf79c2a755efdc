"""Everything that imports torch. Its public part is `shmloader.DataLoader`."""

# First and whole: under `shmloader run`, importing it imports the modules of this package.
import torch  # noqa: F401
