"""Labelled pictures: a folder for each class, Washington, Tiny ImageNet or CIFAR-100."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeVar

import numpy as np

from firstsight.runtime.capture.images import IMAGE_ENDINGS
from firstsight.runtime.capture.listing import list_files, list_folders, natural_order
from firstsight.runtime.capture.photos import read_photo
from firstsight.runtime.capture.washington import (
    is_crop,
    is_depth_or_mask,
    list_crops,
    washington_photo,
)
from firstsight.runtime.crops import Crop, cut_out
from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.frames import Array

Half = Literal["all", "odd", "even"]
_Value = TypeVar("_Value")
_CIFAR_RECORD = np.dtype([("coarse", np.uint8), ("fine", np.uint8), ("rgb", np.uint8, (3, 32, 32))])


@dataclass(frozen=True)
class Picture:
    source: Path | Array  # a file, or RGB pixels

    def crop(self) -> Crop:
        if not isinstance(self.source, Path):
            return cut_out(np.ascontiguousarray(self.source), None)
        photo = washington_photo(self.source) if is_crop(self.source) else read_photo(self.source)
        return cut_out(photo.color_rgb, photo.mask)


@dataclass(frozen=True)
class Pictures:
    train: list[Picture] = field(default_factory=list)
    test: list[Picture] = field(default_factory=list)  # empty if the set has no split of its own


def read_classes(folder: Path) -> dict[str, Pictures]:
    """In the order of their names. No picture is decoded."""
    if not folder.is_dir():
        raise FirstsightError(f"there is no folder {folder}", "give a data set's folder")
    if (folder / "train.bin").is_file():
        classes = _cifar(folder)
    elif (folder / "wnids.txt").is_file():
        classes = _tiny_imagenet(folder)
    else:
        classes = _folders(folder)
    classes = {name: classes[name] for name in sorted(classes) if classes[name].train}
    if len(classes) < 2:
        raise FirstsightError(
            f"{folder} holds fewer than two classes of pictures",
            "give a folder with a sub-folder for each class, Tiny ImageNet, or cifar-100-binary",
        )
    return classes


def half_of(classes: dict[str, _Value], half: Half) -> dict[str, _Value]:
    """By their place in the order of names, from 0. Heads train on odd, and are tested on even."""
    names = sorted(classes)
    chosen = {"all": names, "even": names[::2], "odd": names[1::2]}[half]
    return {name: classes[name] for name in chosen}


def _pictures(folder: Path) -> list[Picture]:
    """Its own, and Washington's crops in a folder for each instance."""
    if not folder.is_dir():
        return []
    paths = [path for path in list_files(folder, IMAGE_ENDINGS) if not is_depth_or_mask(path)]
    for instance in sorted(list_folders(folder), key=natural_order):
        paths += list_crops(instance)
    return [*map(Picture, paths)]


def _folders(folder: Path) -> dict[str, Pictures]:
    if not (folder / "train").is_dir() or not list_folders(folder / "train"):
        return {own.name: Pictures(_pictures(own)) for own in list_folders(folder)}
    test = folder / ("test" if (folder / "test").is_dir() else "val")
    return {
        own.name: Pictures(_pictures(own), _pictures(test / own.name))
        for own in list_folders(folder / "train")
    }


def _tiny_imagenet(folder: Path) -> dict[str, Pictures]:
    """Its test pictures have no labels, so the validation pictures serve."""
    classes = {
        own.name: Pictures(_pictures(own / "images")) for own in list_folders(folder / "train")
    }
    labels = folder / "val" / "val_annotations.txt"
    for line in _lines(labels):
        file, name, *_ = [*line.split(), ""]
        if name not in classes:
            raise FirstsightError(
                f"{labels} gives {file} a class that has no folder in train", "unpack the set again"
            )
        classes[name].test.append(Picture(folder / "val" / "images" / Path(file).name))
    return classes


def _cifar(folder: Path) -> dict[str, Pictures]:
    names = _lines(folder / "fine_label_names.txt")
    classes = {name: Pictures() for name in names}
    for split in ("train", "test"):
        path = folder / f"{split}.bin"
        records = np.fromfile(path, _CIFAR_RECORD)
        if path.stat().st_size % _CIFAR_RECORD.itemsize or (records["fine"] >= len(names)).any():
            raise FirstsightError(
                f"{path} is truncated, or is not CIFAR-100", "unpack cifar-100-binary.tar.gz again"
            )
        for label, planes in zip(records["fine"], records["rgb"], strict=True):
            getattr(classes[names[label]], split).append(Picture(planes.transpose(1, 2, 0)))
    return classes


def _lines(path: Path) -> list[str]:
    lines = path.read_text("utf-8-sig", errors="replace").splitlines()
    return [line.strip() for line in lines if line.strip()]
