"""Everything that imports torch. Its public part is `shmloader.DataLoader`."""
