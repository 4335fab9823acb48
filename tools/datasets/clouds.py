"""Labelled point clouds: a folder for each class, or the Restaurant or Washington layout."""

from pathlib import Path

from firstsight.runtime.capture.clouds import list_clouds
from firstsight.runtime.capture.listing import list_folders, natural_order
from firstsight.runtime.errors import FirstsightError


def read_cloud_classes(folder: Path) -> dict[str, list[Path]]:
    """Classes in the order of their names. Each one's files are for `load_cloud`, and in natural
    order, instance by instance, so that neighbouring views stay neighbours."""
    classes = find_cloud_classes(folder)
    if len(classes) < 2:
        raise FirstsightError(
            f"{folder} holds fewer than two classes of point clouds",
            "give a folder with a sub-folder for each class, or the Restaurant or Washington set",
        )
    return classes


def find_cloud_classes(folder: Path) -> dict[str, list[Path]]:
    """The same, but empty for a folder of something else, such as photos."""
    if not folder.is_dir():
        raise FirstsightError(f"there is no folder {folder}", "give a data set's folder")
    classes: dict[str, list[Path]] = {}
    for name, own in class_folders(folder):
        for instance in own, *sorted(list_folders(own), key=natural_order):
            if paths := list_clouds(instance):
                classes.setdefault(name, []).extend(paths)
    return dict(sorted(classes.items()))


def class_folders(folder: Path) -> list[tuple[str, Path]]:
    """Each with its class's name. The Restaurant set has them a level down, and with a suffix."""
    if any((folder / "Category").glob("*_Category")):
        folder /= "Category"
    return [(own.name.removesuffix("_Category"), own) for own in list_folders(folder)]
