"""Lets the pixels of `shmloader.vision.ImageFolder` be written straight into the batch."""

from shmloader._fetch.readers import Planner, register
from shmloader._image.pending import Pending
from shmloader.vision._folder import ImageFolder

register(ImageFolder, Planner(lambda dataset: dataset._plan, Pending))
