"""A data set's folders as sources to learn from."""

from collections.abc import Iterator
from pathlib import Path

from firstsight.runtime.capture.clouds import CLOUD_ENDINGS, Clouds
from firstsight.runtime.capture.folder import is_rgbd_folder
from firstsight.runtime.capture.images import IMAGE_ENDINGS
from firstsight.runtime.capture.listing import list_files, list_folders, natural_order
from firstsight.runtime.capture.meshes import MESH_ENDINGS
from firstsight.runtime.capture.photos import Photos
from firstsight.runtime.capture.sources import Source, open_source
from firstsight.runtime.cloud import Cloud
from firstsight.runtime.frames import Photo

from .clouds import list_clouds, load_cloud
from .washington import is_depth_or_mask, list_crops, washington_photo

_ENDINGS = (*IMAGE_ENDINGS, *CLOUD_ENDINGS, *MESH_ENDINGS, ".db3", ".bag")


class _WashingtonPhotos(Photos):
    def photos(self) -> Iterator[Photo]:
        return map(washington_photo, self.paths)


class _WashingtonClouds(Clouds):
    def clouds(self) -> Iterator[Cloud]:
        return (load_cloud(path, self.unit) for path in self.paths)


def instances_of(folder: Path) -> list[Path]:
    """A class's folder, or, if that shows nothing itself, those of its sub-folders that do."""
    if _is_source(folder):
        return [folder]
    return sorted(filter(_is_source, list_folders(folder)), key=natural_order) or [folder]


def open_views(source: str, unit: str | None) -> list[Source]:
    """Like any source, but a folder of Washington's crops gives both photos and clouds."""
    folder = Path(source)
    crops = list_crops(folder) if source and folder.is_dir() else []
    if not (crops and any(map(is_depth_or_mask, list_files(folder, (".png",))))):
        return [open_source(source, unit=unit)]
    clouds = list_clouds(folder)
    return [_WashingtonPhotos(crops), *([_WashingtonClouds(clouds, unit)] if clouds else [])]


def _is_source(folder: Path) -> bool:
    return is_rgbd_folder(folder) or bool(list_files(folder, _ENDINGS))
