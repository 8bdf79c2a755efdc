"""What runs in a worker, or in the trainer itself when there are no workers."""
