"""Gathers the replacements, each of which registers itself when its module is imported."""

from shmloader._adapters.torchvision.tensors import boxes, colours, geometry, normalize, resize
from shmloader._adapters.torchvision.tensors.render import adapter

__all__ = ["adapter", "boxes", "colours", "geometry", "normalize", "resize"]
