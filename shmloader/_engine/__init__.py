"""What lasts as long as a loader does."""
