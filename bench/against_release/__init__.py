"""Compares this checkout with another git revision."""
