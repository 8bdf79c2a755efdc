"""Worker processes: starting them, giving them tasks, and replacing those that die."""
