"""What a loader tells its user: `explain()`, traces and warnings about the data."""
