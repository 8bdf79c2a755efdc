"""Random generators: finding them, taking snapshots of them, and seeding them for each sample."""
