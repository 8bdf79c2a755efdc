"""Finds what a user's dataset holds, without running any of its code."""
