"""What each control request does. Nothing here waits: disks and pictures go to a worker."""

import base64
from concurrent.futures import Future
from functools import partial

import cv2
import numpy as np

from ..frames import Array
from ..link import control_messages as ask
from ..link.control_messages import Json, Request
from ..link.messages import Refused
from ..memory.names import check_name
from . import gallery, lessons
from .clouds import cloud_of
from .jobs import Jobs, Worker
from .robot import Robot
from .sight import Seen, Sighted


class Commands:
    def __init__(self, robot: Robot, jobs: Jobs, command_module: str) -> None:
        self._robot, self._jobs, self._command_module = robot, jobs, command_module
        self._memory = robot.knowledge.memory
        self._workers = {
            name: Worker(name) for name in ("memory", "learn", "snapshot", "gallery", "clouds")
        }

    def status(self) -> Json:
        status = self._robot.status()
        status["queues"] |= {name: worker.waiting for name, worker in self._workers.items()}
        return status

    def handle(self, request: Request) -> "Json | Future[Json]":
        robot, source = self._robot, self._robot.config.camera.source
        match request:
            case ask.Recognize():
                return robot.latest().to_json(source)
            case ask.Snapshot():
                return self._workers["snapshot"].submit(partial(_snapshot, robot.latest(), source))
            case ask.Pose():
                robot.poses.add(request)
                return {}
            case ask.Pause() | ask.Resume():
                robot.feed.is_paused = isinstance(request, ask.Pause)
                return {"paused": robot.feed.is_paused}
            case ask.ScanStart(track, name):
                if robot.feed.state == "ended":
                    raise Refused("no_frame", "the recording has ended", "play it with --loop")
                name = None if name is None else check_name(name)
                return robot.learner.start(robot.latest().choose(track), name)
            case ask.ScanStop():
                return robot.learner.end("stopped")
            case ask.ScanCancel():
                return robot.learner.end("cancelled")
            case ask.Learn():
                folder = robot.knowledge.encoder.pack.folder
                work = partial(self._learn, lessons.learn_arguments(request, folder, robot.config))
                return self._workers["learn"].start(self._jobs, "learn", work)
            case ask.Ask():
                work = partial(robot.knowledge.clouds.answer, request)
                return self._workers["clouds"].submit(work)
            case ask.Teach(sources=[_, *_]) | ask.Correct(sources=[_, *_]):
                kind = "correct" if isinstance(request, ask.Correct) else "teach"
                work = partial(self._store_clouds, request)
                return self._workers["clouds"].start(self._jobs, kind, work)
            case ask.Teach(track, name) | ask.Correct(track, name):
                seen, is_wrong = robot.latest(), isinstance(request, ask.Correct)
                work = partial(self._teach, seen, seen.choose(track), check_name(name), is_wrong)
                kind = "correct" if is_wrong else "teach"
                return self._workers["memory"].start(self._jobs, kind, work)
            case ask.List():
                return self._workers["memory"].submit(self._list)
            case ask.Browse() | ask.Show() | ask.Shape() | ask.Explain():
                return self._workers["gallery"].submit(partial(gallery.answer, robot, request))
            case ask.Rename() | ask.Merge() | ask.Forget():
                return self._workers["memory"].submit(partial(self._change, request))
            case ask.Update() | ask.Rollback() | ask.Offer():
                return robot.updates.start(request)
        raise NotImplementedError(request)

    def _list(self) -> Json:
        knowledge = self._robot.knowledge
        knowledge.refresh()
        return {"objects": [entry.to_json() for entry in knowledge.entries.values()]}

    def _change(self, request: ask.Rename | ask.Merge | ask.Forget) -> Json:
        result: Json
        match request:
            case ask.Rename(name, new_name):
                self._memory.rename(name, new_name)
                result = {"name": check_name(new_name), "renamed": name}
            case ask.Merge(name, into):
                result = {"name": into, "merged": name, "views": self._memory.merge(name, into)}
            case ask.Forget(name):
                result = {"forgotten": name, "wiped": self._memory.forget(name)}
        self._robot.catch_up()
        return result

    def _learn(self, arguments: list[str]) -> Json:
        return self._learned(lessons.learn(self._command_module, arguments), "learn")

    def _store_clouds(self, request: ask.Teach | ask.Correct) -> Json:
        knowledge = self._robot.knowledge
        result = knowledge.clouds.store(request)
        knowledge.refresh()
        entry = knowledge.entries.get(result["name"])
        return self._learned({**result, "views": entry.views if entry else 0}, "teach")

    def _learned(self, result: Json, way: str) -> Json:
        self._robot.knowledge.refresh()
        result["memory_version"] = self._robot.knowledge.version
        self._robot.publish("learned", {**result, "from": way})
        self._robot.catch_up()
        return result

    def _teach(self, seen: Seen, sighted: Sighted, name: str, is_wrong: bool) -> Json:
        robot, track = self._robot, sighted.track
        crop, cloud = track.segment.crop(seen.frame), cloud_of(seen.frame, track.segment)

        def keep(encoder_id: str) -> Json:
            views, label = robot.knowledge.views_of([crop], [cloud]), sighted.answer.label
            return robot.keeper.teach(track.id, label, views, name, is_wrong, encoder_id)

        result = robot.knowledge.across_packs(keep)
        robot.learner.failure = None  # the disk takes writes
        robot.sight.vouch(track, name)
        robot.learner.want(track.id)
        robot.publish("learned", {**result, "track": track.id, "from": "teach"})
        robot.catch_up()
        return result


def _snapshot(seen: Seen, source: str) -> Json:
    result = seen.to_json(source)
    for own, sighted in zip(result["objects"], seen.objects, strict=True):
        own["mask_png"] = _text_of(".png", sighted.track.segment.mask * np.uint8(255))
    return {**result, "color_jpeg": _text_of(".jpg", seen.frame.color_rgb[..., ::-1])}


def _text_of(ending: str, image: Array) -> str:
    return base64.b64encode(cv2.imencode(ending, image)[1].tobytes()).decode()
