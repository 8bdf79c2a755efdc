"""Every estimate by which a fetch decides whether the ops are worth their cost, in microseconds.

They need only be right about the sign of a fetch's total. A name that ends in PIXEL is per pixel.
"""

from shmloader._accel.thread import current

# Spent.
TURNING_ON = 40.0  # putting the hooks in, checking the guards and taking the hooks out
CALL = 10.0  # of a replacement that takes the call
HANDING_BACK = 1.5
RENDER = 20.0  # planning one native pass
COPIED_PIXEL = 0.001  # into or out of Pillow's memory

# Saved.
# For each coding, against the library's decoder: saved for each pixel, saved for each byte of the
# file, and spent on each file. And saved further where a pixel is not decoded at all.
DECODING = {
    "JPEG": (0.0003, 0.004, 40.0),
    "progressive JPEG": (0.0, -0.005, 40.0),
    "PNG": (0.0015, 0.006, 15.0),
}
SKIPPED_PIXEL = 0.004
CACHED_FILE = 200.0  # for each file that is looked up: even a miss must keep the ops on
TRANSFORM_STEP = 15.0  # torchvision's own Python
TENSOR, TENSOR_PIXEL = 50.0, 0.004  # converting and normalising in one pass
SLOT_PIXEL = 0.02  # writing it straight into the batch
# np.ascontiguousarray of a strided image, for each byte: with the channels last, and first.
STRIDED_BYTE, STRIDED_PLANE_BYTE = 0.0015, 0.0002
# For each step of a native pass, against Pillow. The others save nothing.
STEP_PIXEL = {
    **{"resize": 0.008, "affine": 0.008, "hue": 0.03, "gaussian": 0.05},
    **dict.fromkeys(("blur", "sharpness"), 0.015),
    **dict.fromkeys(("brightness", "contrast", "saturation", "autocontrast", "equalize"), 0.003),
}

# A `__getitem__` that runs once for each batch. Spent on a batch:
PLAN, PLAN_GUARD, PLAN_STEP = 4.0, 0.1, 1.5
# Spent on each row: taking an object from a list, finding an array's memory, copying it out again.
ROW_OBJECT, ROW_ADDRESS, ROW_COPY = 0.05, 2.0, 2.0
# Saved on each row: an operation of Python, numpy, torch, or a library of tables; stacking a leaf.
ROW_PYTHON, ROW_NUMPY, ROW_TORCH, ROW_TABLE, ROW_STACKED = 0.1, 0.2, 1.5, 5.0, 0.5
COLLATED_LEAF = 3.0  # saved on a batch
# Spent on each byte of an array between two steps, which for a batch leaves the cache.
ROW_BYTE = 0.0001
ROW_NUMBER = 0.02  # saved on each number of a list


def save(microseconds: float) -> None:
    """Add to the running fetch's total. A negative amount is time spent."""
    if (fetch := current.fetch) is not None and not current.checking:
        fetch.saved += microseconds
