"""The folders of a data set's class that can be learned from."""

import re
from pathlib import Path

from firstsight.runtime.capture.clouds import CLOUD_ENDINGS
from firstsight.runtime.capture.folder import is_rgbd_folder
from firstsight.runtime.capture.images import IMAGE_ENDINGS
from firstsight.runtime.capture.listing import list_files, list_folders, natural_order
from firstsight.runtime.capture.meshes import MESH_ENDINGS

_ENDINGS = (*IMAGE_ENDINGS, *CLOUD_ENDINGS, *MESH_ENDINGS, ".db3", ".bag")


def instances_of(folder: Path) -> list[Path]:
    """A class's folder, or, if that shows nothing itself, Washington's `mug/mug_1` and so on.

    Other sub-folders may be masks, or the classes of a `train` folder.
    """
    if _is_source(folder):
        return [folder]
    name = re.compile(re.escape(folder.name) + r"_\d+")
    instances = (own for own in list_folders(folder) if name.fullmatch(own.name))
    return sorted(filter(_is_source, instances), key=natural_order) or [folder]


def _is_source(folder: Path) -> bool:
    return is_rgbd_folder(folder) or bool(list_files(folder, _ENDINGS))
