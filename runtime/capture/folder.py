"""RGB-D folders, as Open3D lays them out."""

from collections.abc import Generator, Iterable
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from ..errors import FirstsightError
from ..frames import Array, Frame, Intrinsics
from ..limits import MAX_FRAME_PIXELS
from .ahead import ahead
from .calibration import read_calibration, write_calibration
from .depth import to_metres, to_units, units_per_m_of
from .images import IMAGE_ENDINGS, damaged_image, opened_image
from .listing import list_files
from .recording import Recording, new_recording, of_one_camera

_READ_AHEAD = 3
_COLOR_FOLDERS = ("color", "rgb", "image")


def is_rgbd_folder(folder: Path) -> bool:
    """Any one part counts, so that the message can name the parts that are missing."""
    return any((folder / name).exists() for name in (*_COLOR_FOLDERS, "depth", "intrinsic.json"))


def pairs_in(folder: Path) -> list[tuple[Path, Path]]:
    """Each frame's colour and depth file."""
    colors = _images_in(folder, _COLOR_FOLDERS)
    depths = _images_in(folder, ("depth",))
    if len(colors) != len(depths):
        raise FirstsightError(
            f"{folder} has {len(colors)} colour and {len(depths)} depth images",
            "keep one depth image for each colour image",
        )
    _check_pairs(colors, depths)
    return list(zip(colors, depths, strict=True))


def open_folder(folder: Path) -> Recording:
    colors, depths = zip(*pairs_in(folder), strict=True)
    intrinsics, units_per_m = read_calibration(folder / "intrinsic.json")
    _check_headers(colors[0], depths[0], intrinsics)
    poses = None
    if (folder / "poses.txt").exists():
        from .poses import read_poses  # SciPy is slow to import

        poses = read_poses(folder / "poses.txt", [path.stem for path in colors])

    def read(index: int) -> Frame:
        _check_headers(colors[index], depths[index], intrinsics)
        color = _decode(colors[index], cv2.IMREAD_COLOR)
        return Frame(
            colors[index].stem,
            cv2.cvtColor(color, cv2.COLOR_BGR2RGB, color),
            to_metres(_decode(depths[index], cv2.IMREAD_ANYDEPTH), units_per_m),
            intrinsics,
            None if poses is None else poses[index].copy(),
        )

    def frames() -> Generator[Frame, None, None]:
        # Decoding takes as long as tracking, so the next frames decode while this one is used.
        # The decoder is nice, so that the kernels' threads never wait for it.
        return ahead(map(read, range(len(colors))), _READ_AHEAD, niceness=5)

    return Recording(frames, len(colors))


def write_folder(frames: Iterable[Frame], folder: Path) -> int:
    """Save the frames, numbered from 0, and count them. Colour is JPEG, to keep up with 30 Hz."""
    from .poses import POSES_HEADER, pose_row

    rows = []
    with new_recording(folder) as draft:
        (draft / "color").mkdir(parents=True)
        (draft / "depth").mkdir()
        for number, frame in enumerate(of_one_camera(frames)):
            if number == 0:
                units_per_m = units_per_m_of(frame.depth_m)
                write_calibration(draft / "intrinsic.json", frame.intrinsics, units_per_m)
            color = Image.fromarray(frame.color_rgb)
            color.save(draft / "color" / f"{number:06}.jpg", quality=95, subsampling=0)
            # Not imwrite, which would hide a full disk.
            _, png = cv2.imencode(".png", to_units(frame.depth_m, units_per_m))
            (draft / "depth" / f"{number:06}.png").write_bytes(png.tobytes())
            if frame.world_from_camera is not None:
                rows.append(pose_row(number, frame.world_from_camera))
        if len(rows) == number + 1:
            (draft / "poses.txt").write_text("\n".join([POSES_HEADER, *rows, ""]))
    return number + 1


def _images_in(folder: Path, names: tuple[str, ...]) -> list[Path]:
    for name in names:
        if (folder / name).is_dir() and (paths := list_files(folder / name, IMAGE_ENDINGS)):
            return paths
    raise FirstsightError(
        f"{folder} has no images in {names[0]}/",
        "an RGB-D folder holds color/, depth/ (16-bit PNG) and intrinsic.json",
    )


def _check_pairs(colors: list[Path], depths: list[Path]) -> None:
    """Where each folder lacks a different frame, the counts agree but the pairs slip."""
    depth_names = {path.stem for path in depths}
    if all(path.stem.isdecimal() for path in colors):
        for color, depth in zip(colors, depths, strict=True):
            if color.stem != depth.stem and color.stem in depth_names:
                raise FirstsightError(
                    f"{color} would be paired with depth image {depth.name}",
                    "remove the images that have no partner",
                )


def _check_headers(color_path: Path, depth_path: Path, intrinsics: Intrinsics) -> None:
    # verify() finds a damaged PNG without decoding it, before libpng prints its own complaint.
    with opened_image(color_path, MAX_FRAME_PIXELS) as color:
        color.verify()
    with opened_image(depth_path, MAX_FRAME_PIXELS) as depth:
        depth.verify()
    if not depth.mode.startswith("I"):
        raise FirstsightError(
            f"{depth_path} is not a 16-bit depth image",
            "save the raw depth as one-channel 16-bit PNG, not an 8-bit or coloured view of it",
        )
    if depth.size != color.size:
        raise FirstsightError(
            f"{depth_path} is {depth.width}x{depth.height}, "
            f"but its colour image is {color.width}x{color.height}",
            "align depth to colour when saving",
        )
    if color.size != (intrinsics.width, intrinsics.height):
        raise FirstsightError(
            f"{color_path} is {color.width}x{color.height}, "
            f"but intrinsic.json is for {intrinsics.width}x{intrinsics.height}",
            "give the intrinsics of this resolution",
        )


def _decode(path: Path, flags: int) -> Array:
    data = path.read_bytes()
    # OpenCV 4.10 fills in the rest of a JPEG whose last scan has no end marker.
    if data.startswith(b"\xff\xd8") and data.rfind(b"\xff\xd9") < data.rfind(b"\xff\xda"):
        raise damaged_image(path)
    # Turning colour by its EXIF tag would part it from depth and intrinsics.
    image = cv2.imdecode(np.frombuffer(data, np.uint8), flags | cv2.IMREAD_IGNORE_ORIENTATION)
    if image is None:
        raise damaged_image(path)
    return image
