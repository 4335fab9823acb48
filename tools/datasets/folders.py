"""A data set's folders as sources to learn from, or to recognise."""

import re
from collections.abc import Iterator
from pathlib import Path

from firstsight.runtime.capture.clouds import CLOUD_ENDINGS, Clouds
from firstsight.runtime.capture.folder import is_rgbd_folder
from firstsight.runtime.capture.images import IMAGE_ENDINGS
from firstsight.runtime.capture.listing import list_files, list_folders, natural_order
from firstsight.runtime.capture.meshes import MESH_ENDINGS
from firstsight.runtime.capture.photos import Photos, open_photos
from firstsight.runtime.capture.sources import Source, open_source
from firstsight.runtime.cloud import Cloud
from firstsight.runtime.frames import Photo

from .clouds import list_clouds, load_cloud
from .washington import is_crop, is_depth_or_mask, list_crops, washington_photo

_ENDINGS = (*IMAGE_ENDINGS, *CLOUD_ENDINGS, *MESH_ENDINGS, ".db3", ".bag")


class _WashingtonPhotos(Photos):
    def photos(self) -> Iterator[Photo]:
        return map(washington_photo, self.paths)


class _WashingtonClouds(Clouds):
    def clouds(self) -> Iterator[Cloud]:
        return (load_cloud(path, self.unit) for path in self.paths)


def instances_of(folder: Path) -> list[Path]:
    """A class's folder, or, if that shows nothing itself, Washington's `mug/mug_1` and so on.

    Other sub-folders may be masks, or the classes of a `train` folder.
    """
    if _is_source(folder):
        return [folder]
    name = re.compile(re.escape(folder.name) + r"_\d+")
    instances = (own for own in list_folders(folder) if name.fullmatch(own.name))
    return sorted(filter(_is_source, instances), key=natural_order) or [folder]


def open_views(source: str, unit: str | None) -> list[Source]:
    """Like any source, but Washington's crops get their masks, and their folders give clouds."""
    path = Path(source)
    if is_crop(path) and path.is_file():
        return [_WashingtonPhotos(open_photos([path]).paths)]
    crops = list_crops(path) if source and path.is_dir() else []
    if not (crops and any(map(is_depth_or_mask, list_files(path, (".png",))))):
        return [open_source(source, unit=unit)]
    clouds = list_clouds(path)
    return [_WashingtonPhotos(crops), *([_WashingtonClouds(clouds, unit)] if clouds else [])]


def _is_source(folder: Path) -> bool:
    return is_rgbd_folder(folder) or bool(list_files(folder, _ENDINGS))
