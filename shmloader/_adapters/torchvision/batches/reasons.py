"""Why a batch of an image dataset is loaded sample by sample."""

from shmloader._accel.fast_paths import Reason

OWN_LOADER = Reason("the dataset has a loader of its own")
TARGET_TRANSFORM = Reason("the dataset has a target_transform")
UNUSUAL_DATA = Reason("the images or labels are not stored as usual")
OTHER_STEP = Reason("the transform does more than pad, crop, flip, convert, normalise and erase")
STEP_ORDER = Reason("the transform pads after cropping or normalising, or goes on after erasing")
NO_TENSOR = Reason("the transform does not end in a plain tensor")
RAISES = Reason("the transform raises an error")
STRIDED = Reason("the collate_fn would get cropped tensors, which are views with gaps")
