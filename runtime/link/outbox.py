"""The robot's queue of rendering jobs. It is on disk, so a crash neither loses nor doubles one.

A job is a few files named by the hash of its content:

    ID.data   its meshes and real views
    ID.job    its description, written last: the job exists as long as this file does
    ID.views  its renders, written before the memory is touched, so that they are made once
    ID.lock   locked by whoever works on it

The memory takes a job's receipt with its objects. So a job that was stored, but not yet removed,
cannot bring back an object that has been renamed or forgotten since.
"""

import fcntl
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import TypeVar

import msgspec

from ..errors import FirstsightError
from ..files import make_closed, opened, staged
from ..lesson import Lesson
from ..memory.store import Memory, check_name
from ..recognition.encoder import Encoder
from ..rendering.presets import RenderSettings
from .offload import Place, Renderer
from .parts import Learned, Part, Result, part_of, render_parts, store_parts

MAX_JOBS = 256
MAX_WAITING_BYTES = 2**30
_ID_DIGITS = 32
_MAX_CRASHES = 5
_LITTER_AGE_S = 3600

Stored = TypeVar("Stored")


class Job(msgspec.Struct, frozen=True):
    id: str
    names: list[str]  # empty if the views go to whichever objects hold the mesh
    meshes: int
    settings: RenderSettings
    number: int  # its place in the queue; a robot's clock may jump
    receipt: str = ""  # random, as the same job may be asked for again after a forget


@dataclass(frozen=True)
class Finished:
    rendered_on: Place  # "robot" if any of the job's meshes was
    reason: str | None  # why a paired workstation did not do it
    learned: list[Learned]  # of a job with names, unless it was stored before a crash


class Stopped(Exception):
    """`should_stop` said so, and the job stays; or it was cancelled, and is gone."""


class Taken(Exception):
    """Another process or thread is doing the job, or has done it."""


class Outbox:
    """Threads and processes may each have one for the same home, or share one."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self._folder = home / "outbox"

    def submit(self, name: str | None, mesh: bytes, settings: RenderSettings) -> str:
        """Queue a mesh and return the job's id. Repeating this while it waits changes nothing.

        With a name, finishing stores the mesh and its renders under it. Without, the renders go
        to whichever objects hold the mesh by then. For that, submit first, then store the mesh,
        and only then finish: a crash in between leaves a job that adds nothing, whereas the
        other order would leave an object that never gets its renders.
        """
        parts = [Part(None if name is None else check_name(name), "", [mesh], [])]
        job, data = self._described(parts, settings)
        self._write(job, data)
        return job.id

    def pending(self) -> list[Job]:
        """Oldest first, with those that are being worked on."""
        jobs = []
        for path in self._folder.glob("[0-9a-f]" * _ID_DIGITS + ".job"):
            try:
                jobs.append(self._read(path.stem, "job", Job))
            except FirstsightError:  # finishing it says so, and drops it
                jobs.append(Job(path.stem, [], 0, RenderSettings(), 0))
            except FileNotFoundError:
                pass
        return sorted(jobs, key=lambda job: (job.number, job.id))

    def cancel(self, job_id: str) -> bool:
        """False if there is no such job. Whoever works on it stops within a view."""
        if is_there := any(job.id == job_id for job in self.pending()):
            self._remove(job_id)
        return is_there

    def finish(
        self,
        job: Job | str,
        encoder: Encoder,
        memory: Memory,
        progress: Callable[[int, int], None] = lambda done, total: None,
        should_stop: Callable[[], bool] = lambda: False,
    ) -> Finished:
        """Render on the paired workstation, or else here; store; remove the job. It blocks.

        `progress` is told views done and views in all. Raises `Stopped`, `Taken`, or a
        FirstsightError or OSError. After these last two the job is gone if it can never succeed
        (a blank mesh), and still pending if it may (a full disk): try again later, not at once.
        """
        job_id = job if isinstance(job, str) else job.id
        with self._claimed(job_id) as crashes:
            if not self._path(job_id, "job").exists():
                raise Taken
            if crashes >= _MAX_CRASHES:
                self._remove(job_id)
                raise FirstsightError(
                    f"a rendering job was dropped, as {crashes} processes died doing it",
                    "simplify the mesh, or free some memory, and learn the object again",
                )
            return self._finish(job_id, encoder, memory, progress, should_stop)

    def learn(
        self,
        lessons: Mapping[str, Lesson],
        settings: RenderSettings,
        encoder: Encoder,
        memory: Memory,
        progress: Callable[[int, int], None] = lambda done, total: None,
    ) -> Finished:
        """Submit and finish gathered lessons as one job: all of them or none.

        Only a process's death leaves the job behind. Any exception, Ctrl-C too, cancels it.
        """
        parts = [
            part_of(check_name(name), encoder, lesson.meshes, lesson.views, lesson.clouds)
            for name, lesson in lessons.items()
        ]
        job, data = self._described(parts, settings)
        with self._claimed(job.id):
            try:
                self._write(job, data, anew=True)
                return self._finish(job.id, encoder, memory, progress, lambda: False)
            except BaseException:
                self._remove(job.id)
                raise

    def _finish(
        self,
        job_id: str,
        encoder: Encoder,
        memory: Memory,
        progress: Callable[[int, int], None],
        should_stop: Callable[[], bool],
    ) -> Finished:
        def check() -> None:
            if should_stop() or not self._path(job_id, "job").exists():
                raise Stopped

        memory.require_encoder(encoder.pack.manifest.encoder_id)
        try:
            job, parts = self._read(job_id, "job", Job), self._read(job_id, "data", list[Part])
            if self._path(job_id, "views").exists():
                result = self._read(job_id, "views", Result)
            else:
                result = render_parts(
                    parts, Renderer(self.home, encoder, job.settings, check), progress
                )
                self._save(job_id, "views", msgspec.msgpack.encode(result))
        except (FirstsightError, FileNotFoundError):
            check()
            self._remove(job_id)
            raise
        check()
        learned = []
        if not memory.has_receipt(job.receipt):
            learned = store_parts(parts, result.parts, encoder, memory, job.receipt)
        self._remove(job_id)
        return Finished(result.rendered_on, result.reason, learned)

    def _described(self, parts: list[Part], settings: RenderSettings) -> tuple[Job, bytes]:
        data = msgspec.msgpack.encode(parts)
        job_id = sha256(msgspec.msgpack.encode(settings) + data).hexdigest()[:_ID_DIGITS]
        names = [part.name for part in parts if part.name is not None]
        number = 1 + max((job.number for job in self.pending()), default=0)
        meshes = sum(len(part.meshes) for part in parts)
        return Job(job_id, names, meshes, settings, number, uuid.uuid4().hex), data

    def _write(self, job: Job, data: bytes, anew: bool = False) -> None:
        """`anew` replaces an equal job that waits, and is for the holder of its lock."""
        waiting = [each.id for each in self.pending()]
        if job.id in waiting:
            if not anew:
                return
        elif len(waiting) >= MAX_JOBS or self._sweep(waiting) > MAX_WAITING_BYTES:
            raise FirstsightError(
                f"the queue is full: {len(waiting)} rendering jobs wait in {self._folder}",
                "let the service finish them, or run: firstsight learn --resume",
            )
        make_closed(self._folder)
        self._save(job.id, "data", data)
        self._save(job.id, "job", msgspec.msgpack.encode(job))

    def _sweep(self, waiting: list[str]) -> int:
        """Remove what crashes left of files and jobs, and return the size of the rest."""
        size_bytes = 0
        for path in self._folder.glob("*"):
            with suppress(FileNotFoundError):
                status = path.stat()
                if path.stem in waiting or abs(time.time() - status.st_mtime) < _LITTER_AGE_S:
                    size_bytes += status.st_size
                elif path.name.startswith(".staged-"):
                    shutil.rmtree(path, ignore_errors=True)
                elif path.suffix in (".data", ".views"):
                    path.unlink()
        return size_bytes

    @contextmanager
    def _claimed(self, job_id: str) -> Iterator[int]:
        """Yields how many holders of the lock died: each adds a byte, and the living unlink it."""
        path = self._path(job_id, "lock")
        make_closed(self._folder)
        with opened(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND) as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise Taken from None
            if not (status := os.fstat(lock)).st_nlink:
                raise Taken  # its holder left just now
            try:
                os.write(lock, b".")
                yield status.st_size
            finally:
                path.unlink(missing_ok=True)

    def _save(self, job_id: str, kind: str, data: bytes) -> None:
        with staged(self._path(job_id, kind)) as draft:
            draft.write_bytes(sha256(data).digest() + data)

    def _read(self, job_id: str, kind: str, shape: type[Stored]) -> Stored:
        path = self._path(job_id, kind)
        content = memoryview(path.read_bytes())
        with suppress(msgspec.DecodeError):
            if sha256(content[32:]).digest() == content[:32]:
                return msgspec.msgpack.decode(content[32:], type=shape)
        raise FirstsightError(f"the queued job {path} is damaged", "learn the object again")

    def _remove(self, job_id: str) -> None:
        for kind in ("job", "views", "data"):
            self._path(job_id, kind).unlink(missing_ok=True)
        with opened(self._folder) as folder:
            os.fsync(folder)

    def _path(self, job_id: str, kind: str) -> Path:
        return self._folder / f"{job_id}.{kind}"
