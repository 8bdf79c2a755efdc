"""Stragglers, slow storage, "auto" and sample seeding."""
