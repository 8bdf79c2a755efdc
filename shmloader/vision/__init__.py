"""Images decoded, cropped, resized and normalised in one native pass."""

from shmloader.vision._backend import backend
from shmloader.vision._decode import Decode
from shmloader.vision._folder import ImageFolder
from shmloader.vision._fused import fuse

__all__ = ["Decode", "ImageFolder", "backend", "fuse"]
