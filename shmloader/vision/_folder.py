"""A dataset of one folder per class."""

from __future__ import annotations

import functools
import importlib
import os
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

from shmloader._accel.guards import find, is_own
from shmloader.shared_list import SharedList
from shmloader.vision._files import EXTENSIONS, Samples, find_files, is_stray
from shmloader.vision._fused import Fused, fuse
from shmloader.vision._reader import Reader


class ImageFolder:
    """torchvision's `ImageFolder`, with decoding and `transform` run as `fuse` runs them.

    It takes the same arguments and has the same attributes, classes and order, but leaves out
    hidden files and folders. `transform` may also be a `Decode`, which needs no torch.
    The keyword-only options are those of `fuse`.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        loader: Callable[[str], Any] | None = None,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
        *,
        exif_orientation: bool = False,
        scaled_decode: bool = False,
        scale_16_bit: bool = True,
    ) -> None:
        self.root = os.path.expanduser(root) if isinstance(root, str) else root
        self.transform, self.target_transform = transform, target_transform
        self.loader: Callable[[str], Any] = Reader(exif_orientation, scaled_decode, scale_16_bit)
        if loader is not None and not _is_torchvisions(loader):
            if exif_orientation or scaled_decode:
                raise ValueError("exif_orientation and scaled_decode cannot apply to your loader")
            self.loader = loader
        self._made_from: tuple[Any, Any] | None = None
        self._fused()  # a transform that cannot work fails before the folder is read
        self.extensions = EXTENSIONS if is_valid_file is None else None
        self.classes, self.class_to_idx = self.find_classes(self.root)
        found = self.make_dataset(
            self.root,
            class_to_idx=self.class_to_idx,
            extensions=self.extensions,
            is_valid_file=is_valid_file,
            allow_empty=allow_empty,
        )
        self._found = SharedList(found)
        self.samples: Sequence[Any] = Samples(self._found)
        self.imgs = self.samples

    def find_classes(self, directory: str | os.PathLike[str]) -> tuple[list[str], dict[str, int]]:
        """The class names and their indices. A subclass may override it, as in torchvision."""
        with os.scandir(directory) as entries:
            names = sorted(
                each.name for each in entries if each.is_dir() and not is_stray(each.name)
            )
        if not names:
            raise FileNotFoundError(f"{directory} has no class folders")
        return names, {name: index for index, name in enumerate(names)}

    @staticmethod
    def make_dataset(
        directory: str | os.PathLike[str],
        class_to_idx: dict[str, int],
        extensions: Sequence[str] | None = None,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
    ) -> list[tuple[str, int]]:
        """Every (path, class index). A subclass may override it, as in torchvision."""
        if (extensions is None) == (is_valid_file is None):
            raise ValueError("give either extensions or is_valid_file")
        endings = extensions if isinstance(extensions, str) else tuple(extensions or ())
        is_valid = is_valid_file or (lambda path: path.lower().endswith(endings))
        samples, empty = [], []
        for name, index in sorted(class_to_idx.items()):
            folder = os.path.join(os.path.expanduser(directory), name)
            found = [(path, index) for path in find_files(folder, is_valid)]
            samples += found
            if not found:
                empty.append(name)
        if empty and not allow_empty:
            raise FileNotFoundError(
                f"no image in the class folders {', '.join(empty)} of {directory}; "
                "allow_empty=True accepts that"
            )
        return samples

    @functools.cached_property
    def targets(self) -> list[int]:
        return [target for _, target in self._found]

    @property
    def transforms(self) -> Callable[[Any, Any], tuple[Any, Any]] | None:
        """Both transforms as one function of (image, target)."""
        if self.transform is None and self.target_transform is None:
            return None
        return lambda image, target: (
            self._fused()._apply(lambda same: same, image),
            self._target(target),
        )

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        return self._plan(index, defer=False)

    def __add__(self, other: Any) -> Any:
        return importlib.import_module("torch.utils.data").ConcatDataset([self, other])

    def __repr__(self) -> str:
        lines = [f"Number of datapoints: {len(self)}", f"Root location: {self.root}"]
        if self.transform is not None:
            lines.append(f"Transform: {self._fused()!r}")
        if self.target_transform is not None:
            lines.append(f"Target transform: {self.target_transform!r}")
        return f"Dataset {type(self).__name__}\n" + textwrap.indent("\n".join(lines), "    ")

    def _target(self, target: Any) -> Any:
        return target if self.target_transform is None else self.target_transform(target)

    def _fused(self) -> Fused:
        """Follows assignments to `transform` and `loader`."""
        made_from = self._made_from
        if not made_from or made_from[0] is not self.transform or made_from[1] is not self.loader:
            options = self.loader.options() if isinstance(self.loader, Reader) else {}
            self._pipeline = fuse(self.transform, **options)
            self._made_from = self.transform, self.loader
        return self._pipeline

    def _plan(self, index: int, *, defer: bool = True) -> tuple[Any, Any]:
        """The sample, in which a `Pending` may stand for the image."""
        path, target = self.samples[index]
        if isinstance(self.loader, Reader):
            image = self._fused()._run(path, defer=defer)
        else:
            image = self._fused()._apply(self.loader, path, defer=defer)
        return image, self._target(target)


def _is_torchvisions(loader: Callable[[str], Any]) -> bool:
    """Its default loader, passed by name, means what ours does."""
    own = [find(f"torchvision.datasets.folder:{name}") for name in ("default_loader", "pil_loader")]
    return loader in own and is_own(loader, "torchvision")
