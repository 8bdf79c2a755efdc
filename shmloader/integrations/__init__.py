"""Adapters to trainers and frameworks. Each imports its own, so none is imported here."""
