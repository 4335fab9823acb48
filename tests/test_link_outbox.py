"""The robot's queue on disk, with no workstation."""

import os
from dataclasses import replace

import msgspec
import numpy as np
import pytest

from firstsight.runtime.capture.mesh_bytes import mesh_to_bytes
from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.frames import Photo
from firstsight.runtime.lesson import Lesson
from firstsight.runtime.link import outbox as module
from firstsight.runtime.link.outbox import Outbox, Stopped, Taken
from firstsight.runtime.memory.store import Memory
from firstsight.runtime.pipeline import store
from firstsight.runtime.recognition.encoder import Encoder
from firstsight.runtime.recognition.pack import load_pack
from firstsight.runtime.rendering.presets import RenderSettings
from firstsight.tools.simulation.objects import generate_object

CAN = generate_object(1)
MESH, FEW = mesh_to_bytes(CAN), RenderSettings(views=3)


@pytest.fixture(scope="module")
def encoder():
    return Encoder(load_pack())


@pytest.fixture
def memory(home):
    return Memory(home / "memory.db")


def counts(memory):
    return {entry.name: entry.views for entry in memory.entries()}


def gathered(encoder, mesh=CAN):
    lesson = Lesson(encoder)
    lesson.gather(mesh)
    lesson.gather(Photo("photo", CAN.texture_rgb, None))
    return lesson


def test_a_job_is_queued_once_and_done_once(home, encoder, memory):
    job = Outbox(home).submit("can", MESH, FEW)
    assert Outbox(home).submit("can", MESH, FEW) == job
    (waiting,) = Outbox(home).pending()
    assert not home.stat().st_mode & 0o007
    told = []

    def rival(done, total):
        told.append((done, total))
        with pytest.raises(Taken):
            Outbox(home).finish(job, encoder, memory)

    finished = Outbox(home).finish(waiting, encoder, memory, rival)
    assert (finished.rendered_on, finished.reason) == ("robot", None)
    assert told == [(1, 3), (2, 3), (3, 3)] and counts(memory) == {"can": 3}
    with pytest.raises(Taken):
        Outbox(home).finish(job, encoder, memory)
    assert not list((home / "outbox").iterdir())


def test_a_nameless_job_follows_its_mesh(home, encoder, memory):
    outbox = Outbox(home)
    job = outbox.submit(None, MESH, FEW)
    store(memory, {"object-1": gathered(encoder)})
    memory.rename("object-1", "can")
    outbox.finish(job, encoder, memory)
    assert counts(memory) == {"can": 4}
    job = outbox.submit(None, MESH, FEW)
    memory.forget("can")
    outbox.finish(job, encoder, memory)
    assert counts(memory) == {} and not outbox.pending()


def test_stopping_keeps_the_job_and_cancelling_does_not(home, encoder, memory):
    outbox = Outbox(home)
    job = outbox.submit("can", MESH, FEW)
    with pytest.raises(Stopped):
        outbox.finish(job, encoder, memory, should_stop=lambda: True)
    assert len(outbox.pending()) == 1
    with pytest.raises(Stopped):
        outbox.finish(job, encoder, memory, lambda *_: outbox.cancel(job))
    assert not outbox.pending() and not outbox.cancel("../memory") and counts(memory) == {}


def test_lessons_are_stored_all_or_none(home, encoder, memory):
    line = replace(CAN, vertices_m=CAN.vertices_m * np.float32([0, 0, 1]))
    lessons = {"can": gathered(encoder), "line": gathered(encoder, line)}
    with pytest.raises(FirstsightError):
        Outbox(home).learn(lessons, FEW, encoder, memory)
    assert counts(memory) == {} and not list((home / "outbox").iterdir())


def test_a_job_outlives_a_failing_memory_and_a_change_of_encoder(home, encoder, memory):
    class Full(Memory):
        def add_all(self, additions, receipt):
            raise FirstsightError("the disk is full", "make room")

    outbox = Outbox(home)
    job = outbox.submit("can", MESH, FEW)
    with pytest.raises(FirstsightError, match="full"):
        outbox.finish(job, encoder, Full(memory.path))
    manifest = msgspec.structs.replace(encoder.pack.manifest, encoder_id="another")
    other = Encoder(replace(encoder.pack, manifest=manifest))
    describe = other.encode
    other.encode = lambda crop: replace(d := describe(crop), features=-d.features)
    outbox.finish(job, other, memory, lambda *_: pytest.fail("it was rendered again"))
    lesson = Lesson(encoder, settings=FEW)
    lesson.add(CAN)
    (entry,) = memory.entries()
    assert memory.encoder_id() == "another"
    assert memory.evidence(entry.name).views[0].features @ lesson.views[0].features < -0.5


def test_a_stored_job_brings_no_object_back_unless_it_is_asked_for(home, encoder, memory):
    class Dying(Outbox):
        def _remove(self, job_id):
            pass

    lessons = {"can": gathered(encoder)}
    Dying(home).learn(lessons, FEW, encoder, memory)
    memory.rename("can", "tin")
    (job,) = Outbox(home).pending()
    assert not Dying(home).finish(job, encoder, memory).learned and counts(memory) == {"tin": 4}
    memory.forget("tin")
    assert not Dying(home).finish(job, encoder, memory).learned and counts(memory) == {}
    Outbox(home).learn(lessons, FEW, encoder, memory)
    assert counts(memory) == {"can": 4} and not Outbox(home).pending()


def test_a_damaged_job_and_a_deadly_one_are_dropped_in_words(home, encoder, memory):
    outbox = Outbox(home)
    for ending, content, words in [
        ("job", b"", "damaged"),
        ("data", b"\x90" * 40, "damaged"),
        ("lock", b"." * 5, "died"),
    ]:
        (home / "outbox" / f"{outbox.submit('can', MESH, FEW)}.{ending}").write_bytes(content)
        (job,) = outbox.pending()
        with pytest.raises(FirstsightError, match=words):
            outbox.finish(job, encoder, memory)
        assert not list((home / "outbox").iterdir())


def test_the_queue_is_ordered_bounded_and_swept(home, monkeypatch):
    monkeypatch.setattr(module, "MAX_JOBS", 3)
    outbox = Outbox(home)
    jobs = [outbox.submit("c", MESH, FEW)]
    (litter := home / "outbox/0.data").write_bytes(b"left by a crash")
    for path in litter.parent.iterdir():
        os.utime(path, (0, 0))
    jobs += [outbox.submit(name, MESH, FEW) for name in "ab"]
    assert [job.id for job in outbox.pending()] == jobs and not litter.exists()
    assert len(list(litter.parent.glob("*.data"))) == 3
    with pytest.raises(FirstsightError, match="queue is full"):
        outbox.submit("d", MESH, FEW)
