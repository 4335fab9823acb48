"""The one reader of everything that a command accepts as SOURCE."""

from pathlib import Path

from ..errors import FirstsightError
from ..mesh import Mesh
from ..paths import is_camera
from .clouds import CLOUD_ENDINGS, Clouds, is_cloud_file, list_clouds, open_clouds
from .folder import is_rgbd_folder, open_folder
from .images import IMAGE_ENDINGS
from .listing import list_files
from .meshes import MESH_ENDINGS, read_mesh
from .photos import Photos, open_photos
from .recording import Mode, Recording
from .washington import WashingtonPhotos, is_crop, is_washington_folder, list_crops

__all__ = [
    "Clouds",
    "Mesh",
    "Photos",
    "Recording",
    "Source",
    "open_cloud_sources",
    "open_source",
    "open_views",
]

Source = Recording | Photos | Mesh | Clouds

_RECORDING_ENDINGS = (".db3", ".bag")
_KINDS = (
    "give realsense, a .db3 or .bag recording, an RGB-D folder, "
    "a mesh (.ply, .obj, .glb, .stl), a point cloud (.pcd, .ply), a photo (.jpg, .png, .webp), "
    "or a folder of clouds or photos"
)


def open_source(source: str, *, unit: str | None = None, mode: Mode | None = None) -> Source:
    """Refuses at once what can be refused without decoding. `unit` is a mesh's or a cloud's."""
    if is_camera(source):
        from .realsense import open_camera

        return open_camera(source.partition(":")[2] or None, mode or Mode())
    path = Path(source)
    if source and path.is_dir():
        return _open_directory(path, unit, mode or Mode())
    if not path.is_file():
        raise FirstsightError(f"there is no file or folder {source!r}", "check the path")
    return _open_file(path, unit, mode or Mode())


def open_views(source: str, unit: str | None = None) -> list[Source]:
    """To learn or recognise. Washington's crops get their masks, and their folders give clouds."""
    path = Path(source)
    if is_crop(path) and path.is_file():
        return [WashingtonPhotos(open_photos([path]).paths)]
    if not (source and path.is_dir() and is_washington_folder(path)):
        return [open_source(source, unit=unit)]
    photos, clouds = WashingtonPhotos(list_crops(path)), list_clouds(path)
    return [photos, Clouds(clouds, unit)] if clouds else [photos]


def open_cloud_sources(sources: list[str], unit: str | None, limit: int | None = None) -> Clouds:
    """All of them as one. `limit` is on the number of files."""
    paths: list[Path] = []
    for source in sources:
        opened = [] if is_camera(source) else open_views(source, unit)
        own = [path for each in opened if isinstance(each, Clouds) for path in each.paths]
        if not own:
            raise FirstsightError(
                f"{source} is not a point cloud", "give .pcd or .ply files, or a folder of them"
            )
        paths += own
        if limit and len(paths) > limit:
            raise FirstsightError(f"these are over {limit} clouds", "give fewer at once")
    return Clouds(paths, unit)


def _open_file(path: Path, unit: str | None, mode: Mode) -> Source:
    ending = path.suffix.lower()
    if ending in _RECORDING_ENDINGS:
        from .realsense import open_playback

        return open_playback(path, mode)
    if is_cloud_file(path):
        return open_clouds([path], unit)
    if ending in MESH_ENDINGS:
        return read_mesh(path, unit)
    if ending in IMAGE_ENDINGS:
        return open_photos([path])
    raise FirstsightError(f"{path} is not a kind of file that Firstsight reads", _KINDS)


def _open_directory(folder: Path, unit: str | None, mode: Mode) -> Source:
    if is_rgbd_folder(folder):
        return open_folder(folder)
    # These come before photos: pictures beside a mesh are its textures, beside clouds previews.
    others = list_files(folder, (*MESH_ENDINGS, *_RECORDING_ENDINGS, *CLOUD_ENDINGS))
    if clouds := list(filter(is_cloud_file, others)):
        if strangers := sorted(set(others) - set(clouds)):
            raise FirstsightError(
                f"{folder} holds both point clouds and {strangers[0].name}",
                f"name the files themselves, such as {clouds[0]}",
            )
        return open_clouds(clouds, unit)
    if len(others) > 1:
        raise FirstsightError(
            f"{folder} holds {len(others)} meshes or recordings",
            f"name the files themselves, such as {others[0]}",
        )
    if others:
        return _open_file(others[0], unit, mode)
    if photos := list_files(folder, IMAGE_ENDINGS):
        return open_photos(photos)
    raise FirstsightError(f"{folder} holds no frames, photos, clouds or mesh", _KINDS)
