"""Turns the fast image operations on for one thread, for the length of one fetch."""

from .scope import Scope

__all__ = ["Scope"]
