"""The three steps of ter Kuile (2021): reject an object, learn it from a scan, recognise it.

Each object in turn is the newcomer, to a robot that knows the others.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from firstsight.runtime.lesson import Lesson
from firstsight.runtime.recognition.description import Description
from firstsight.runtime.recognition.encoder import Encoder
from firstsight.runtime.rendering.presets import RenderSettings

from .on_the_job import Baseline, auroc, robot_knowing
from .on_the_job_shows import Shows

_ORIGINS = {"renders": {"render"}, "real crops": {"camera"}, "both": {"render", "camera"}}
Queries = dict[str | None, list[Description]]


def run(encoder: Encoder, shows: Shows, settings: RenderSettings) -> Iterator[dict[str, Any]]:
    """A row for each scan, each kind of memory, and the baseline."""
    queries: Queries = {name: [] for name in (*shows.scans, None)}
    for name, crop in shows.tests:
        queries[name].append(encoder.encode(crop))
    head = {"part": "steps", "source": shows.source}
    lessons = {name: Lesson(encoder, settings=settings) for name in shows.scans}
    for name, scan in shows.scans.items():
        lessons[name].add(scan)
        yield head | {
            "scan": name,
            "frames": scan.frames,
            "frames_tracked": scan.frames_tracked,
            "coverage": round(scan.coverage.share, 2),
            "real_crops": len(scan.crops),
            "test_crops": len(queries[name]),
        }
    for kind, origins in _ORIGINS.items():
        chosen = {
            name: replace(lesson, views=[view for view in lesson.views if view.origin in origins])
            for name, lesson in lessons.items()
        }
        yield head | {"memory": kind} | _ours(encoder, chosen, queries)
    baseline = Baseline(encoder, {name: scan.mesh for name, scan in shows.scans.items()})
    yield head | {"memory": "baseline"} | _baseline(baseline, list(lessons), queries)


def _ours(encoder: Encoder, lessons: dict[str, Lesson], queries: Queries) -> dict[str, Any]:
    counts: Counter[str] = Counter()
    known, unknown = [], []
    for newcomer, lesson in lessons.items():
        others = {name: each for name, each in lessons.items() if name != newcomer}
        old = [query for name in others for query in queries[name]]
        with robot_knowing(encoder, others) as robot:
            before, old_before = robot.answers(queries[newcomer]), robot.answers(old)
            robot.learn({newcomer: lesson})
            after, old_after = robot.answers(queries[newcomer]), robot.answers(old)
        counts.update(
            crops=len(after),
            rejected_before=sum(answer.label is None for answer in before),
            named_after=sum(answer.label == newcomer for answer in after),
            wrongly_named_after=sum(answer.label not in (newcomer, None) for answer in after),
            closest_is_right=sum(c.label == newcomer for a in after for c in a.candidates[:1]),
            old_answers=len(old),
            old_answers_changed=sum(
                a.label != b.label for a, b in zip(old_before, old_after, strict=True)
            ),
        )
        known += [answer.score for answer in after]
        unknown += [answer.score for answer in before]
    with robot_knowing(encoder, lessons) as robot:
        strangers = robot.answers(queries[None])
    return {
        **counts,
        "strangers": len(strangers),
        "strangers_rejected": sum(answer.label is None for answer in strangers),
        "auroc": auroc(known, unknown + [answer.score for answer in strangers]),
    }


def _baseline(baseline: Baseline, names: list[str], queries: Queries) -> dict[str, Any]:
    own = [(name, query) for name in names for query in queries[name]]
    after = [(name, *baseline.closest(query, names)) for name, query in own]
    unknown = [baseline.closest(query, set(names) - {name})[0] for name, query in own]
    unknown += [baseline.closest(query, names)[0] for query in queries[None]]
    return {
        "crops": len(own),
        "closest_is_right": sum(name == closest for name, _, closest in after),
        "auroc": auroc([score for _, score, _ in after], unknown),
    }
