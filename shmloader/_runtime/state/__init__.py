"""What `state_dict()` stores."""
