"""The first and last steps of transformers' image processors, on either of their backends.

In between they call torchvision's and Pillow's functions, which have replacements of their own.
Each module registers its own when it is imported.
"""

from shmloader._adapters.hugging_face.processors import pillow_backend, torchvision_backend
from shmloader._adapters.hugging_face.processors.backend import adapter

__all__ = ["adapter", "pillow_backend", "torchvision_backend"]
