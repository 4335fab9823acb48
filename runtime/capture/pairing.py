"""Which colour and depth images, arriving separately, show the same moment."""

from collections import deque
from dataclasses import dataclass
from typing import Any

_MOST_WAITING = 30
# Over a half, or sensors half a period apart would lose every pair that jitters.
_TOLERANCE_PERIODS = 0.6
_LAST_TOLERANCE_PERIODS = 0.9


@dataclass(frozen=True)
class Timed:
    image: Any
    clock: int  # times on different clocks cannot be compared
    taken_ms: float
    arrived_ms: float  # on the computer's clock


class Pairing:
    """Each image is used once. One whose partner the camera dropped is left out."""

    def __init__(self, fastest_fps: float) -> None:
        self._period_ms = 1000 / fastest_fps
        self._colors: deque[Timed] = deque(maxlen=_MOST_WAITING)
        self._depths: deque[Timed] = deque(maxlen=_MOST_WAITING)

    def add(self, timed: Timed, is_color: bool) -> tuple[Any, Any] | None:
        """The colour and depth images, if this one completes a pair."""
        (self._colors if is_color else self._depths).append(timed)
        return self._next_pair(_TOLERANCE_PERIODS)

    def finish(self) -> tuple[Any, Any] | None:
        """At the end of a recording no closer partner will come, so a further one will do."""
        return self._next_pair(_LAST_TOLERANCE_PERIODS)

    def _next_pair(self, tolerance_periods: float) -> tuple[Any, Any] | None:
        while self._colors and self._depths:
            color, depth = self._colors[0], self._depths[0]
            if color.clock == depth.clock:
                lead_ms = color.taken_ms - depth.taken_ms
            else:
                lead_ms = color.arrived_ms - depth.arrived_ms
            if abs(lead_ms) <= tolerance_periods * self._period_ms:
                return self._colors.popleft().image, self._depths.popleft().image
            behind = self._depths if lead_ms > 0 else self._colors
            if len(behind) == 1:
                break
            behind.popleft()
        return None
