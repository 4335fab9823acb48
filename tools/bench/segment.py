"""Segmentation on labelled scenes, beside Open3D's plane removal and clustering."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import msgspec
import numpy as np
from scipy.optimize import linear_sum_assignment

from firstsight.runtime.capture.sources import Recording, open_source
from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.frames import Array, Frame
from firstsight.runtime.perception.segmentation import Segment, segment

from .clustering import cluster_on_plane

MIN_IOU = 0.5
# The peer gets the best of these for each scene set; we get one setting for all.
_PEER_SETTINGS_M = [(plane, gap) for plane in (0.006, 0.012) for gap in (0.006, 0.009, 0.014)]
_LAYOUT_FIX = "give an RGB-D folder with label/ or boxes.json, or a folder of such folders"


class _Box(msgspec.Struct):
    box_xyxy: tuple[float, float, float, float]


@dataclass(frozen=True)
class Scene:
    frame: Frame
    boxes_xyxy: Array | None  # (n, 4); where there are boxes, they are what is scored
    masks: Array | None  # (n, height, width) bool
    labelled: Array | None  # the pixels that count when masks are scored


def run(data: Path) -> Iterator[dict[str, Any]]:
    """A row for each scene set and method."""
    for folder in _scene_folders(data):
        scenes = read_scenes(folder)
        name = {"scenes": folder.resolve().name}
        yield name | score("firstsight", scenes, lambda scene: segment(scene.frame))
        if all(scene.masks is not None for scene in scenes):
            method = "firstsight with true masks"
            yield name | score(method, scenes, lambda scene: segment(scene.frame, scene.masks))
        rows = [_peer_row(scenes, *settings_m) for settings_m in _PEER_SETTINGS_M]
        yield name | max(rows, key=lambda row: row["f1"] or row["share_found"])


def score(
    method: str, scenes: list[Scene], find: Callable[[Scene], list[Segment]]
) -> dict[str, Any]:
    """Boxes do not cover every object in view, so with them there is no F1."""
    find(scenes[0])  # compiles and loads
    objects = segments = found = 0
    seconds = []
    for scene in scenes:
        start = time.perf_counter()
        result = find(scene)
        seconds.append(time.perf_counter() - start)
        matches = _ious(scene, result) >= MIN_IOU
        objects, segments = objects + len(matches), segments + len(result)
        found += int(matches[linear_sum_assignment(matches, maximize=True)].sum())
    by_masks = scenes[0].boxes_xyxy is None
    return {
        "method": method,
        "truth": "masks" if by_masks else "boxes",
        "frames": len(scenes),
        "objects": objects,
        "segments": segments,
        "found": found,
        "share_found": round(found / max(objects, 1), 3),
        "f1": round(2 * found / max(objects + segments, 1), 3) if by_masks else None,
        "ms_per_frame": round(1000 * float(np.median(seconds)), 1),
    }


def read_scenes(folder: Path) -> list[Scene]:
    """The frames that have boxes, or else a label image."""
    source = open_source(str(folder))
    if not isinstance(source, Recording):
        raise FirstsightError(f"{folder} holds no RGB-D frames", _LAYOUT_FIX)
    boxes = _read_boxes(folder / "boxes.json")
    scenes = []
    for frame in source.frames():
        labels = _read_labels(folder / "label" / f"{frame.name}.png", frame)
        if boxes is not None and frame.name in boxes:
            boxes_xyxy = np.array([box.box_xyxy for box in boxes[frame.name]]).reshape(-1, 4)
            masks = None if labels is None else _masks(labels, first=1)
            scenes.append(Scene(frame, boxes_xyxy, masks, None))
        elif boxes is None and labels is not None:
            # OSD's labels: 0 is no data and 1 the table.
            scenes.append(Scene(frame, None, _masks(labels, first=2), labels > 0))
    if not scenes:
        raise FirstsightError(
            f"no frame of {folder} is labelled", "name labels and boxes after the colour files"
        )
    return scenes


def _peer_row(scenes: list[Scene], plane_m: float, gap_m: float) -> dict[str, Any]:
    row = score("open3d", scenes, lambda scene: cluster_on_plane(scene.frame, plane_m, gap_m))
    return row | {"settings": {"plane_m": plane_m, "gap_m": gap_m}}


def _scene_folders(data: Path) -> list[Path]:
    def is_labelled(folder: Path) -> bool:
        return (folder / "label").is_dir() or (folder / "boxes.json").is_file()

    folders = [data] if is_labelled(data) else sorted(filter(is_labelled, data.glob("*")))
    if not folders:
        raise FirstsightError(f"{data} holds no labelled scenes", _LAYOUT_FIX)
    return folders


def _read_boxes(path: Path) -> dict[str, list[_Box]] | None:
    if not path.is_file():
        return None
    try:
        return msgspec.json.decode(path.read_bytes(), type=dict[str, list[_Box]])
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise FirstsightError(
            f"{path} is damaged ({error})", 'write {"FRAME": [{"box_xyxy": [0, 0, 9, 9]}]}'
        ) from error


def _read_labels(path: Path, frame: Frame) -> Array | None:
    if not path.is_file():
        return None
    labels = cv2.imread(str(path), cv2.IMREAD_UNCHANGED)
    if labels is None or labels.shape != frame.depth_m.shape:
        raise FirstsightError(
            f"{path} is no label image for its frame", "give a one-channel PNG of the frame's size"
        )
    return labels


def _masks(labels: Array, first: int) -> Array:
    return np.asarray(labels == np.unique(labels[labels >= first])[:, None, None])


def _ious(scene: Scene, segments: list[Segment]) -> Array:
    """A row for each true object, a column for each segment."""
    if scene.boxes_xyxy is not None:
        true = scene.boxes_xyxy[:, None]
        found = np.array([s.box_xyxy for s in segments]).reshape(1, -1, 4)
        sides = np.minimum(true, found)[..., 2:] - np.maximum(true, found)[..., :2]
        shared = sides.clip(min=0).prod(axis=-1)
        areas = [(box[..., 2:] - box[..., :2]).prod(axis=-1) for box in (true, found)]
        return np.asarray(shared / (areas[0] + areas[1] - shared))
    assert scene.masks is not None and scene.labelled is not None
    areas_true = scene.masks.sum(axis=(1, 2))
    ious = np.zeros((len(scene.masks), len(segments)))
    for column, one in enumerate(segments):
        own = one.mask & scene.labelled[one.window]
        shared = (scene.masks[:, one.window[0], one.window[1]] & own).sum(axis=(1, 2))
        ious[:, column] = shared / (areas_true + own.sum() - shared)
    return ious
