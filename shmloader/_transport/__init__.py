"""What crosses between the trainer and its workers."""
