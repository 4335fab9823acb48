"""A recording's objects from frame to frame. This needs no answer, so it can run ahead of them."""

from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass

from ..frames import Frame
from .picture import Picture
from .sameness import Glimpse
from .segmentation import Segment, segment
from .tracks import Track, Tracks

_FRAMES_PER_S = 30  # files hold no times, and the answers must not depend on the machine's speed
_MAX_REPEATS = 15  # of one segmentation, which may have been an unlucky one


@dataclass(frozen=True)
class Followed:
    frame: Frame
    picture: Picture
    tracks: list[Track]
    ids: set[int]  # with those that are missing for a moment


def follow(
    frames: Iterable[Frame], find_segments: Callable[[Frame], list[Segment]] = segment
) -> Generator[Followed, None, None]:
    """A frame in which nothing has moved since the last segmentation keeps those segments."""
    tracks, segmented, since = Tracks(tells_steadiness=False), None, 0
    for number, frame in enumerate(frames):
        glimpse = Glimpse(frame)
        if segmented is None or number - since > _MAX_REPEATS or not glimpse.matches(segmented):
            segments, segmented, since = find_segments(frame), glimpse, number
        picture = Picture(frame, segments)
        in_view = tracks.update(frame, segments, number / _FRAMES_PER_S, picture)
        yield Followed(frame, picture, in_view, tracks.ids)
