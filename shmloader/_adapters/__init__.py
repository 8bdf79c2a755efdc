"""One adapter for each library. To add a library, write its adapter and give it a row here."""

from shmloader._accel.libraries import Library

_TORCHVISION = "0.21", "0.29"
# Every Pillow image, whether opened, converted or derived, passes through it.
_NEW_IMAGE = "PIL.Image:Image.__init__"

LIBRARIES = (
    Library(
        "PIL.Image",
        ("10.0", "13.0"),
        ops="shmloader._adapters.pillow.ops",
        entry_points=(_NEW_IMAGE,),
        types=("shmloader._adapters.pillow.lazy",),
    ),
    Library(
        "numpy",
        ("1.23", "2.4"),
        ops="shmloader._adapters.numpy_copies",
        batched="shmloader._adapters.numpy_batches",
    ),
    Library(
        "torch",
        ("2.6", "2.14"),
        types=("shmloader._adapters.torch_tensors", "shmloader.torch._readers"),
        batched="shmloader._adapters.torch_batches",
        compiler="shmloader._adapters.torch_compiler",
    ),
    Library(
        "torchvision.transforms",
        _TORCHVISION,
        ops="shmloader._adapters.torchvision.ops_v1",
        entry_points=(_NEW_IMAGE, "torchvision.transforms:Compose.__call__"),
    ),
    Library(
        "torchvision.transforms.v2",
        _TORCHVISION,
        ops="shmloader._adapters.torchvision.ops_v2",
        entry_points=(_NEW_IMAGE, "torchvision.transforms.v2:Compose.forward"),
    ),
    Library(
        "torchvision.transforms.v2",
        _TORCHVISION,
        ops="shmloader._adapters.torchvision.tensors.ops",
        entry_points=("torchvision.transforms.v2.functional._utils:_get_kernel",),
    ),
    Library(
        "torchvision.tv_tensors", _TORCHVISION, types=("shmloader._adapters.torchvision.collation",)
    ),
    Library(
        "torchvision.io.image",
        _TORCHVISION,
        ops="shmloader._adapters.torchvision.io",
        entry_points=tuple(
            f"torchvision.io.image:decode_{kind}"
            for kind in ("image", "jpeg", "png", "webp", "gif")
        ),
    ),
    Library(
        "cv2",
        ("4.10", "5.1"),
        ops="shmloader._adapters.opencv",
        entry_points=("cv2:imread", "cv2:imdecode"),
    ),
    Library(
        "transformers.image_processing_backends",
        ("5.27", "5.27"),
        ops="shmloader._adapters.hugging_face.processors",
    ),
    Library(
        "torchvision.datasets",
        _TORCHVISION,
        ops="shmloader._adapters.torchvision.ops_cifar",
        entry_points=("torchvision.datasets:CIFAR10.__getitem__",),
        types=("shmloader._adapters.torchvision.batches.datasets",),
    ),
    Library("pandas", ("2.2", "2.3"), batched="shmloader._adapters.pandas_batches"),
    Library("h5py", ("3.16", "3.16"), batched="shmloader._adapters.h5py_batches"),
    Library("datasets", ("5.2", "5.2"), batched="shmloader._adapters.hugging_face.arrow"),
    Library("packaging", ("20", "26")),  # transformers compares versions with it on every path
    Library("timm", ("1.0", "1.0")),  # its steps are among torchvision's
    Library("shmloader.vision", ("0", "0"), types=("shmloader.vision._folder_planner",)),
)
