"""What a queued job holds for each of its objects, and its two steps: render, then store."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import msgspec

from ..memory.store import Addition, CloudView, Memory, Origin, View
from ..recognition.encoder import Encoder
from ..recognition.views import encoded_again
from .messages import PackedView
from .offload import Place, Renderer
from .views import packed, unpacked


class Part(msgspec.Struct):
    name: str | None
    encoder_id: str
    meshes: list[bytes]
    views: list[tuple[Origin, PackedView]]
    clouds: list[CloudView] = []


class Result(msgspec.Struct):
    rendered_on: Place
    reason: str | None
    parts: list[Part]  # the renders of each of the job's parts


@dataclass(frozen=True)
class Learned:
    name: str
    views: int  # that the object has now
    shown: dict[str, int]  # that the job brought, by origin


def tally(views: Sequence[View], clouds: Sequence[CloudView]) -> dict[str, int]:
    return Counter([*(view.origin for view in views), *["cloud"] * len(clouds)])


def part_of(
    name: str | None,
    encoder: Encoder,
    meshes: list[bytes],
    views: Sequence[View],
    clouds: Sequence[CloudView] = (),
) -> Part:
    own = [(view.origin, packed(view)) for view in views]
    return Part(name, encoder.pack.manifest.encoder_id, meshes, own, [*clouds])


def _views(part: Part, encoder: Encoder) -> list[View]:
    views = [unpacked(view, origin) for origin, view in part.views]
    if part.encoder_id == encoder.pack.manifest.encoder_id:
        return views
    # The memory got another encoder while the job waited.
    return [encoded_again(encoder, view) for view in views]


def render_parts(
    parts: list[Part], renderer: Renderer, progress: Callable[[int, int], None]
) -> Result:
    count = renderer.settings.count
    total, done = count * sum(len(part.meshes) for part in parts), 0
    result = Result("workstation", None, [])

    def tell(made: int) -> None:
        progress(done + made, total)

    for part in parts:
        views: list[View] = []
        for mesh in part.meshes:
            rendered = renderer.render(mesh, tell)
            views, done = views + rendered.views, done + count
            if rendered.place == "robot":
                result.rendered_on, result.reason = "robot", result.reason or rendered.reason
        result.parts.append(part_of(part.name, renderer.encoder, [], views))
    return result


def store_parts(
    parts: list[Part], renders: list[Part], encoder: Encoder, memory: Memory, receipt: str
) -> list[Learned]:
    encoder_id, additions, shown = encoder.pack.manifest.encoder_id, [], []
    for part, rendered in zip(parts, renders, strict=True):
        views = _views(rendered, encoder) + _views(part, encoder)
        if part.name is None:
            memory.add_to_owners(part.meshes[0], views, encoder_id=encoder_id)
            return []
        additions.append(Addition(part.name, [*views, *part.clouds], encoder_id, part.meshes))
        shown.append(tally(views, part.clouds))
    counts = memory.add_all(additions, receipt)
    return [*map(Learned, (each.name for each in additions), counts, shown)]
