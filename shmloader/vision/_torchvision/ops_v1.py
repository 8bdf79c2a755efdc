"""The functions that are replaced during a fetch."""

from shmloader.vision._registry import Replacements

replacements = Replacements()
