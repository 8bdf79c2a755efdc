"""Why a batch of an image dataset is loaded sample by sample."""

from enum import StrEnum


class Reason(StrEnum):
    OWN_LOADER = "the dataset has a loader of its own"
    PATCHED_PILLOW = "Pillow's open or convert has been replaced"
    TARGET_TRANSFORM = "the dataset has a target_transform"
    UNUSUAL_DATA = "the images or labels are not stored as usual"
    OTHER_STEP = "the transform does more than pad, crop, flip, convert, normalise and erase"
    STEP_ORDER = "the transform pads after cropping or normalising, or goes on after erasing"
    NO_TENSOR = "the transform does not end in a plain tensor"
    DEFAULT_DTYPE = "torch's default dtype is not float32"
    RAISES = "the transform raises an error"
