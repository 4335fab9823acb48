"""Episodes: a memory drawn from one world, and the evidence that questions to it give."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.random import Generator

from firstsight.export.evidence_head import Example
from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.frames import Array
from firstsight.runtime.recognition.description import Description
from firstsight.runtime.recognition.evidence import CANDIDATES, EVIDENCE, Shortlist, Weigher
from firstsight.runtime.recognition.known import Known

from .worlds import Shown

_MAX_OBJECTS = 60
_QUESTIONS_PER_OBJECT, _MAX_QUESTIONS = 5, 120
# The fewer objects a robot knows, the less of what it sees is one of them. By their number:
_SHARE_OF_ODDS = (0.09, 0.2, 0.35, 0.55, 1.0)
_LEAST_SHARE_WITHOUT_SIZE = 0.35  # a photo is mostly shown on purpose
_HAS_SIZE = EVIDENCE.index("has size")
_ELSEWHERE_WEIGHT = 2  # a real camera's view of a given mesh is more often like these
_TWIN = "twin of "


@dataclass
class Thing:
    family: str
    views: dict[str, list[Description]] = field(default_factory=lambda: defaultdict(list))


World = dict[str, Thing]


def gather(shown: Iterable[tuple[Shown, Description]]) -> dict[str, World]:
    worlds: dict[str, World] = defaultdict(dict)
    for each, description in shown:
        thing = worlds[each.world].setdefault(each.name, Thing(each.family))
        thing.views[each.role].append(replace(description, is_rendered="render" in each.role))
    return dict(worlds)


def examples(
    worlds: dict[str, World], name: str, known_odds: float, rng: Generator
) -> Iterator[Example]:
    """Without end, from the world of that name. Half are of strangers, before `known_odds`.

    Those odds are against strangers at large, impostors among them. A known object's own variants
    keep their share.
    """
    aliens = [
        view
        for other, world in worlds.items()
        for thing in world.values()
        for view in thing.views["photo"][:1] + thing.views["camera"][:1]
        if other != name and other != "shop"
    ]
    if not any(len(views) > 1 for thing in worlds[name].values() for views in thing.views.values()):
        raise FirstsightError(f"no class of {name} has two pictures", "add some")
    while True:
        memory, questions = _episode(worlds[name], rng)
        if not memory:
            continue
        known, weigher = Known.of(memory), Weigher()
        count = min(_QUESTIONS_PER_OBJECT * len(memory), _MAX_QUESTIONS)
        for place in rng.permutation(len(questions))[:count]:
            truth, role, query = questions[place]
            if aliens and rng.random() < 0.03:
                truth, query = "", aliens[rng.integers(len(aliens))]
            elif query.width_m and next(iter(memory.values()))[0].width_m and rng.random() < 0.08:
                factor = np.exp(rng.uniform(0.3, 1) * rng.choice([-1, 1]))
                truth, query = "", replace(query, width_m=factor * query.width_m)
            known_weight = known_odds * (_ELSEWHERE_WEIGHT if role == "camera elsewhere" else 1)
            weight = 1 if truth in memory or role == "impostor" else known_odds
            shortlist = weigher.shortlist(known, query, count=CANDIDATES + 1)
            labels = [known.names[each.index].removeprefix(_TWIN) for each in shortlist.candidates]
            for example in _both_ways(shortlist, np.array(labels) == truth, rng):
                share = _SHARE_OF_ODDS[len(example.is_own) - 1]
                if not example.evidence[0, _HAS_SIZE]:
                    if role == "impostor":
                        continue  # they would make it as strict with a few varied photos
                    share = max(share, _LEAST_SHARE_WITHOUT_SIZE)
                tilt = share**0.5
                is_known = example.is_own.any()
                yield replace(example, weight=known_weight * tilt if is_known else weight / tilt)


def _both_ways(shortlist: Shortlist, is_own: Array, rng: Generator) -> Iterator[Example]:
    """The question as it stands, and as if its object had never been learned."""
    own, rivals = np.flatnonzero(is_own), np.flatnonzero(~is_own)
    is_alone = rng.random() < (0.3 if shortlist.query.width_m else 0.12)  # one object in memory
    if is_alone:
        choices = [own[:1], rng.permutation(rivals)[:1]]
    else:
        choices = [np.arange(len(is_own)), rivals][: 1 + is_own.any()]
    for chosen in filter(len, choices):
        candidates = [shortlist.candidates[place] for place in chosen]
        means = np.vstack([*(each.mean for each in candidates[CANDIDATES:]), shortlist.other_means])
        asked = Shortlist(
            shortlist.query, candidates[:CANDIDATES], means[:0] if is_alone else means
        )
        yield Example(asked.evidence(), is_own[chosen[:CANDIDATES]])


def _episode(
    world: World, rng: Generator
) -> tuple[dict[str, list[Description]], list[tuple[str, str, Description]]]:
    """A memory, and questions to it: each with its true name and its role."""
    is_table = any(thing.views["render"] for thing in world.values())
    taught, asked = _roles(rng) if is_table else (["photo"], ["photo", "photo elsewhere"])
    # Random textures teach a kind of thing, and so does a folder of several of its members.
    is_by_family = taught == ["random render"] or (not is_table and rng.random() < 0.04)
    pools: dict[str, dict[str, list[Description]]] = defaultdict(lambda: defaultdict(list))
    for name, thing in world.items():
        for role in {*taught, *asked}:
            pools[thing.family if is_by_family else name][role] += thing.views[role]
    names = [
        name for name, pool in pools.items() if len(pool[taught[0]]) > 1 and _is_one(name, world)
    ]
    most = min(len(names), _MAX_OBJECTS)
    count = _log_uniform(rng, 2, most) if rng.random() < 0.6 else int(rng.integers(most) + 1)
    share, is_even = rng.random() if rng.random() < 0.65 else 1.0, rng.random() < 0.7
    is_burst, has_twins, has_size = rng.random(3) < (0.1, 0.1, 0.9)

    memory: dict[str, list[Description]] = {}
    for name in rng.permutation(names)[:count].tolist():
        share = share if is_even else rng.random()
        for label in [name, _TWIN + name][: 1 + (has_twins and rng.random() < 0.4)]:
            memory[label] = [
                view
                for role in taught
                for view in _some(pools[name][role], share, role in asked, is_burst, rng)
            ]
    stored = {id(view) for views in memory.values() for view in views}
    families = {world[name].family for name in memory if name in world}
    questions = [
        (name, role, view if has_size else replace(view, width_m=None))
        for name, pool in pools.items()
        # On tables, the look-alikes that have no renders are asked about too.
        if name in memory
        or (name not in names and name in world and world[name].family in families)
        for role in asked
        for view in pool[role]
        if id(view) not in stored
    ]
    return memory, questions


def _is_one(name: str, world: World) -> bool:
    """On a table, all of a family's strangers go by one name, and none of them is learned."""
    return name not in world or bool(world[name].views["photo"])


def _roles(rng: Generator) -> tuple[list[str], list[str]]:
    """What a table's objects are learned from, and what is asked about."""
    kinds = [
        (0.5, ["render"], ["camera", "camera elsewhere", "impostor"]),
        (0.17, ["render", "camera"], ["camera", "impostor"]),
        (0.13, ["camera"], ["camera", "impostor"]),
        (0.06, ["random render"], ["camera"]),
        (0.08, ["photo"], ["camera", "impostor"]),
        (0.06, ["render"], ["photo"]),
    ]
    _, taught, asked = kinds[rng.choice(len(kinds), p=[kind[0] for kind in kinds])]
    return taught, asked


def _some(
    views: list[Description], share: float, is_asked: bool, is_burst: bool, rng: Generator
) -> list[Description]:
    """A `share` of 0 is one view, and 1 is as many as can be spared. A burst shows one side."""
    if not views:
        return []
    most = max(1, round(0.84 * len(views))) if is_asked else len(views)
    count = round(most ** (share ** (0.3 if views[0].is_rendered else 0.7)))
    order = rng.permutation(len(views))
    if is_burst:
        order = np.argsort([-view.features @ views[order[0]].features for view in views])
        count = -(-count // 3)
    return [views[place] for place in order[:count]]


def _log_uniform(rng: Generator, low: int, high: int) -> int:
    return round(low * float(np.power(high / low, rng.random())))
