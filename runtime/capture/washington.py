"""The cropped views of the Washington RGB-D Object set (Lai et al., 2011).

A view is NAME_crop.png, with NAME_depthcrop.png, NAME_maskcrop.png and NAME_loc.txt beside it.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..cloud import Cloud
from ..errors import FirstsightError
from ..frames import Array, Photo
from ..limits import MAX_FRAME_PIXELS
from .images import opened_image
from .listing import list_files
from .photos import Photos, read_photo

_CROP, _DEPTH, _MASK, _CORNER = "_crop.png", "_depthcrop.png", "_maskcrop.png", "_loc.txt"
# The set's own camera model. It counts pixels from 1.
_FOCAL_PIXELS, _CENTRE_XY = 570.3, (320, 240)
_UNPACK_AGAIN = "unpack the set again, or remove this view"


class WashingtonPhotos(Photos):
    def photos(self) -> Iterator[Photo]:
        return map(washington_photo, self.paths)


def is_washington_folder(folder: Path) -> bool:
    """Crops alone may be anybody's photos."""
    pictures = list_files(folder, (".png",))
    return any(map(is_crop, pictures)) and any(map(is_depth_or_mask, pictures))


def is_crop(path: Path) -> bool:
    return path.name.endswith(_CROP)


def is_depth_or_mask(path: Path) -> bool:
    return path.name.endswith((_DEPTH, _MASK))


def list_crops(folder: Path) -> list[Path]:
    return list(filter(is_crop, list_files(folder, (".png",))))


def has_depth(crop: Path) -> bool:
    """Inside its mask. Glass and steel may have none, and one such view must not end a long run."""
    if not all(_beside(crop, ending).is_file() for ending in (_DEPTH, _MASK, _CORNER)):
        return False
    mask = _plane(crop, _MASK) > 0
    return bool(_plane(crop, _DEPTH, mask.shape)[mask].any())


def washington_photo(crop: Path) -> Photo:
    """Like any other photo where its mask is missing or blank."""
    photo = read_photo(crop)
    if not _beside(crop, _MASK).is_file():
        return photo
    mask = _plane(crop, _MASK, photo.color_rgb.shape) > 0
    return Photo(photo.name, photo.color_rgb, mask) if mask.any() else photo


def washington_cloud(crop: Path) -> Cloud:
    """With the axes of the set's own clouds: x right, y away from the camera, z up."""
    photo = read_photo(crop)
    depth_mm = _plane(crop, _DEPTH, photo.color_rgb.shape)
    rows, columns = np.nonzero((_plane(crop, _MASK, depth_mm.shape) > 0) & (depth_mm > 0))
    if not len(rows):
        raise FirstsightError(f"{crop} has no depth inside its mask", _UNPACK_AGAIN)
    # A mask's rim takes in some background, which lies further off than the object is wide.
    depths_mm = depth_mm[rows, columns].astype(float)
    middle_mm = np.percentile(depths_mm, 50, method="lower")
    width_mm = (1 + max(np.ptp(rows), np.ptp(columns))) * middle_mm / _FOCAL_PIXELS
    is_near = np.abs(depths_mm - middle_mm) <= width_mm
    rows, columns = rows[is_near], columns[is_near]
    left, top = _corner(_beside(crop, _CORNER))
    rays = np.c_[
        columns + left - _CENTRE_XY[0],
        np.full(len(rows), _FOCAL_PIXELS),
        _CENTRE_XY[1] - top - rows,
    ]
    points_m = rays * (depth_mm[rows, columns, None] / 1000 / _FOCAL_PIXELS)
    name = crop.name.removesuffix(_CROP)
    return Cloud(name, points_m.astype(np.float32), photo.color_rgb[rows, columns])


def _beside(crop: Path, ending: str) -> Path:
    return crop.with_name(crop.name.removesuffix(_CROP) + ending)


def _plane(crop: Path, ending: str, shape: tuple[int, ...] = ()) -> Array:
    path = _beside(crop, ending)
    with opened_image(path, MAX_FRAME_PIXELS) as image:
        plane = np.asarray(image.convert("L") if ending == _MASK else image)
    if shape and plane.shape != shape[:2]:
        raise FirstsightError(f"{path} is not one channel of the size of its crop", _UNPACK_AGAIN)
    return plane


def _corner(path: Path) -> tuple[int, int]:
    try:
        left, top = map(int, path.read_text("utf-8-sig").split(","))
    except ValueError as error:
        raise FirstsightError(f"{path} does not hold X,Y", _UNPACK_AGAIN) from error
    return left, top
