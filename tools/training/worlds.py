"""Sets of objects, each with pictures to learn it from and others to ask about."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import cycle

import cv2
import numpy as np
from numpy.random import Generator

from firstsight.runtime.crops import Crop
from firstsight.runtime.frames import Array
from firstsight.runtime.mesh import Mesh
from firstsight.runtime.rendering.presets import RenderSettings
from firstsight.runtime.rendering.views import render_crops

from ..datasets.classes import Pictures
from ..simulation import families
from ..simulation.objects import generate_object
from ..simulation.photos import Conditions, shop_photo, studio_photo, table_crops

_TEXTURE_PIXELS = 512
_VIEWS_OF_A_CLASS = 50
_STUDIO_KINDS = (
    *("fruit", "near twin", "figurine", "crockery", "near twin") * 2,
    *("packaging", "variant"),
)
_IMPOSTOR_KINDS = ("oddment", "oddment", "oddment", "packaging", "crockery", "figurine", "fruit")
_IMPOSTOR_TABLES = 0.5  # for each other one


@dataclass(frozen=True)
class Shown:
    """One picture. Objects of one `family` look alike; those of one `world` may share a memory."""

    world: str
    family: str
    name: str
    crop: Crop
    # Or: "render", "random render", "camera", "camera elsewhere", "photo elsewhere", "impostor".
    role: str = "photo"


@dataclass
class Stock:
    """What the simulated worlds are made from."""

    meshes: Sequence[Mesh]
    pictures: Sequence[Array]  # for labels and backdrops
    rng: Generator = field(default_factory=lambda: np.random.default_rng(0))

    def __post_init__(self) -> None:
        self.meshes = [*map(_with_small_texture, self.meshes)]
        self._unused = cycle(self.meshes or [*map(generate_object, range(100, 120))])
        packaging = partial(families.packaging, pictures=self.pictures)
        self.makers: dict[str, Callable[[], families.Maker]] = {
            "fruit": lambda: families.fruit,
            "crockery": lambda: families.crockery,
            "figurine": lambda: families.figurine,
            "packaging": lambda: packaging,
            "oddment": lambda: partial(families.oddment, pictures=self.pictures),
            "near twin": lambda: partial(families.near_twin, mesh=next(self._unused)),
            "variant": lambda: partial(self._variant, next(self._unused)),
        }

    def family(self, kind: str, size: int) -> list[Mesh]:
        return families.family(self.makers[kind](), size, int(self.rng.integers(2**31)))

    def apart(self) -> "Stock":
        """With chance of its own, so that a change elsewhere leaves its pictures cached."""
        return replace(self, rng=self.rng.spawn(1)[0])

    def picture(self) -> Array:
        return self.pictures[int(self.rng.integers(len(self.pictures)))]

    def _variant(self, mesh: Mesh, _kin: Generator, own: Generator) -> Mesh:
        return families.variant(mesh, own, self.pictures)


def categories(world: str, classes: dict[str, Pictures], scale: float = 1.0) -> Iterator[Shown]:
    for name in [*classes][: max(2, round(scale * len(classes)))]:
        for picture in classes[name].train[:_VIEWS_OF_A_CLASS]:
            yield Shown(world, name, name, picture.crop())


def studio(stock: Stock, world: str, count: int, spread: float, is_masked: bool) -> Iterator[Shown]:
    """`count` families of seven. With a `spread` of 0, lamp and camera never change."""
    rng, usual = stock.rng, Conditions.drawn(stock.rng, 0.4)
    backdrop_rgb = stock.picture()[:2, :2].copy()
    kinds = cycle(_STUDIO_KINDS)
    for number, kind in zip(range(count), kinds, strict=False):
        for index, mesh in enumerate(stock.family(kind, 7)):
            for role in ["photo"] * 14 + ["photo elsewhere"] * (not spread):
                is_usual = role == "photo" and not spread
                conditions = usual if is_usual else Conditions.drawn(rng, spread or 0.5)
                backdrop = backdrop_rgb if is_usual else stock.picture()
                crop = studio_photo(mesh, conditions, backdrop, is_masked, rng)
                yield Shown(world, str(number), f"{number}-{index}", crop, role)


def shop(stock: Stock, world: str, count: int) -> Iterator[Shown]:
    for number in range(count):
        flavours = stock.family("packaging", 4)
        for index, mesh in enumerate(flavours):
            others = flavours[:index] + flavours[index + 1 :] + stock.family("packaging", 2)
            for _ in range(16):
                crop = shop_photo(mesh, others, stock.picture(), stock.rng)
                yield Shown(world, str(number), f"{number}-{index}", crop)


def tables(stock: Stock, world: str, given: int, generated: int, count: int) -> Iterator[Shown]:
    """Each family's first member is rendered, and all are filmed on `count` tables."""
    kin = [[mesh] for mesh in stock.meshes[:given]]
    kinds = cycle(["packaging", "crockery", "packaging", "figurine"])
    kin += [stock.family(kind, 4) for _, kind in zip(range(generated), kinds, strict=False)]
    seeds = range(100, 100 + generated)
    kin += [[*map(generate_object, range(seed, seed + 200, 20))] for seed in seeds]
    for number, (mesh, *_) in enumerate(kin):
        show = partial(Shown, world, str(number), f"{number}-0")
        yield from (show(crop, "render") for crop in render_crops(mesh, RenderSettings(views=80)))
        if number % 4 == 0:
            crops = render_crops(mesh, RenderSettings(views=40, textures="random"))
            yield from (show(crop, "random render") for crop in crops)
    for number in range(count):
        yield from _table(stock, world, kin, is_elsewhere=number % 2 == 1)
    yield from snapshots(stock, world, [own[0] for own in kin])
    others = stock.apart()
    for _ in range(round(_IMPOSTOR_TABLES * count)):
        yield from _impostors(others, world, kin)


def _table(stock: Stock, world: str, kin: list[list[Mesh]], is_elsewhere: bool) -> Iterator[Shown]:
    """Elsewhere, the meshes were made with another camera, under other lamps."""
    rng, meshes, names = stock.rng, [], []
    for number in rng.permutation(len(kin))[:5].tolist():
        mesh, *siblings = kin[number]
        is_stranger = rng.random() < (0.15 if is_elsewhere else 0.45)
        if is_stranger and siblings and rng.random() < 0.7:
            mesh = siblings[int(rng.integers(len(siblings)))]
        elif is_stranger:
            mesh = families.variant(mesh, rng, stock.pictures)
        elif is_elsewhere and rng.random() < 0.2:
            mesh = families.with_stickers(mesh, 2, rng, [np.full((8, 8, 3), 235, np.uint8)])
        meshes.append(mesh)
        names.append((str(number), f"{number}-{int(is_stranger)}"))
    spread = rng.uniform(0.6, 1.5) if is_elsewhere else rng.uniform(0.1, 1.1)
    for which, crop in table_crops(meshes, spread, spread * (2.2 if is_elsewhere else 1), rng):
        yield Shown(world, *names[which], crop, "camera elsewhere" if is_elsewhere else "camera")


def _impostors(stock: Stock, world: str, kin: list[list[Mesh]]) -> Iterator[Shown]:
    """Strangers in a known object's colours and size, which only shape or print gives away."""
    rng, numbers = stock.rng, stock.rng.permutation(len(kin))[:5]
    meshes = []
    for model, *siblings in (kin[number] for number in numbers):
        if siblings and rng.random() < 0.5:
            mesh = siblings[int(rng.integers(len(siblings)))]
        elif rng.random() < 0.25:
            rivals = [own[0] for own in kin if own[0] is not model]
            mesh = rivals[int(rng.integers(len(rivals)))]
        else:
            (mesh,) = stock.family(str(rng.choice(_IMPOSTOR_KINDS)), 1)
        meshes.append(families.disguised(mesh, model, rng))
    spread = rng.uniform(0.1, 1.2)
    for which, crop in table_crops(meshes, spread, spread, rng):
        yield Shown(world, str(numbers[which]), f"{numbers[which]}-2", crop, "impostor")


def snapshots(stock: Stock, world: str, meshes: list[Mesh]) -> Iterator[Shown]:
    """As with a phone: a robot may be taught from these, or be shown one."""
    for number, mesh in enumerate(meshes):
        backdrop_rgb = stock.picture()
        for _ in range(8):
            conditions = Conditions.drawn(stock.rng, 0.5)
            crop = studio_photo(mesh, conditions, backdrop_rgb, False, stock.rng)
            yield Shown(world, str(number), f"{number}-0", crop)


def simulated(stock: Stock, scale: float = 1.0) -> Iterator[Shown]:
    def some(count: int) -> int:
        return max(2, round(scale * count))

    for number in range(3):
        yield from studio(stock, f"studio {number}", some(12), spread=0, is_masked=True)
    yield from studio(stock, "rooms", some(12), spread=0.6, is_masked=True)
    yield from studio(stock, "unmasked studio", some(5), spread=0, is_masked=False)
    yield from studio(stock, "unmasked rooms", some(5), spread=0.6, is_masked=False)
    yield from shop(stock, "shop", some(20))
    yield from tables(stock.apart(), "tables", some(len(stock.meshes)), some(12), some(900))


def bystanders(views: int) -> Iterator[list[Crop]]:
    """Without end: photos of objects that nothing was trained on, to fill a memory."""
    labels = [generate_object(seed).texture_rgb for seed in range(2000, 2020)]
    stock = Stock([], [label for label in labels if label is not None], np.random.default_rng(2000))
    conditions = Conditions.drawn(stock.rng, 0.2)
    for kind in cycle(["packaging", "crockery", "figurine", "fruit", "packaging"]):
        for mesh in stock.family(kind, 2):
            yield [
                studio_photo(mesh, conditions, stock.picture(), True, stock.rng)
                for _ in range(views)
            ]


def _with_small_texture(mesh: Mesh) -> Mesh:
    if mesh.texture_rgb is None:
        return mesh
    size = _TEXTURE_PIXELS, _TEXTURE_PIXELS
    return replace(
        mesh, texture_rgb=cv2.resize(mesh.texture_rgb, size, interpolation=cv2.INTER_AREA)
    )
