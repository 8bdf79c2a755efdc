"""Builds workloads, and checks and times loaders on them."""
