"""Takes an iterable dataset back to where a record says it was, and checks that it is there."""
