"""Who runs what, and when: worker pools, epochs and their stored state."""
