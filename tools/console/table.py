"""The real service before a simulated table, for trying the console."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from firstsight.runtime.capture.meshes import write_mesh
from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.link.control_messages import Json
from firstsight.runtime.link.messages import Refused

from ..bench.running import Running, film, running
from ..simulation.camera import VGA, place
from ..simulation.objects import SHAPES, generate_object

CAMERA, TURN_FRAMES, VIEWS = VGA, 72, 48
_FPS = 10


@contextmanager
def simulated_table(
    home: Path, pack: Path, seed: int, say: Callable[[str], None]
) -> Iterator[Running]:
    """A can that is known, a box that is not, and a cone that is being scanned for the inbox.

    Nothing is learned unasked, or the stranger would be gone before the page was open.
    """
    first_seed = 2 * len(SHAPES) * seed
    can, box, cone = (generate_object(first_seed + SHAPES.index(s)) for s in ("can", "box", "cone"))
    say("Filming a table on which two objects turn. The first run also compiles its kernels.")
    scenes = [
        ([place(can, -0.19, 0.03), place(box, 0, 0.03, turn), place(cone, 0.19, 0.03, -turn)], 1)
        for turn in np.linspace(0.5, 0.5 + 2 * np.pi, TURN_FRAMES, endpoint=False)
    ]
    source = film(home / "table", scenes, CAMERA)
    write_mesh(can, home / "can.glb")
    settings = (
        f"auto_learn = false\ncamera.fps = {_FPS}\nlearning.rendered_views = {VIEWS}\n"
        f"learning.max_scan_s = {1.25 * TURN_FRAMES / _FPS}\n"
    )
    say("Starting the service, and teaching it the can.")
    with running(home, "--source", source, "--loop", "--model", pack, settings=settings) as service:
        service.client.wait(service.client.learn("can", home / "can.glb"))
        service.until(lambda: _scan_rightmost(service))
        yield service


def _scan_rightmost(service: Running) -> Json | None:
    with suppress(Refused, IndexError):  # its track may break between the two requests
        return service.ask("scan_start", track=service.client.recognize()[-1].track)
    return None


def keep_running(service: Running) -> None:
    while service.process.poll() is None:
        deque(service.events(1.0), 0)  # unread, they would pile up
    raise FirstsightError("the demo's service ended", f"its log ends: {service.log[-500:]}")
