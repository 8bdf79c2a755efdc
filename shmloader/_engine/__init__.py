"""The trainer's side: workers, the order of tasks, and checkpoints."""
