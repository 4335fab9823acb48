"""killing.py HOME REPOSITORY: kills a pull, and then a rollback, before each step that writes.

Every try is a fork, since a fresh Python would take a hundred times as long as the work.
"""

import itertools
import os
import shutil
import signal
import sys
from pathlib import Path

from fleets import Site

from firstsight.runtime.memory import database

OLD, NEW = (2, "tiny-48", ["mug", None, "box"]), (3, "tiny-64", [None, "can", "box"])
WRITES = {"os.rename", "os.remove", "os.link", "os.symlink", "os.truncate"}


def is_write(event, arguments):
    return event == "open" and arguments[2] & os.O_CREAT and "victim" in str(arguments[0])


def is_killed(work, last_step):
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL)
        return status != 0
    steps, connect = itertools.count(), database._connect

    def step(is_one):
        if is_one and next(steps) == last_step:
            os.kill(os.getpid(), signal.SIGKILL)

    def traced(path):
        connection = connect(path)
        connection.set_trace_callback(lambda statement: step(statement.startswith("COMMIT")))
        return connection

    database._connect = traced
    sys.addaudithook(lambda event, own: step(event in WRITES or is_write(event, own)))
    work()
    os._exit(0)


def standing(robot):
    return robot.status()["version"], robot.memory.encoder_id(), robot.labels("mug", "can", "box")


def kill_everywhere(start, work, before, after):
    robot, found = Site(start.home.with_name("victim")), []
    for last_step in itertools.count():
        shutil.rmtree(robot.home, ignore_errors=True)
        shutil.copytree(start.home, robot.home, symlinks=True)
        if not is_killed(lambda: work(robot), last_step):
            break
        found.append(standing(robot))
        assert found[-1] in (before, after), (last_step, found[-1])
        if found[-1] == before or after == NEW:  # a second rollback would go further
            work(robot)
        assert standing(robot) == after, last_step
        assert after == OLD or not list(robot.home.rglob(".staged-*"))
    print(found.count(before), found.count(after), flush=True)
    work(start)


first, repository = Site(Path(sys.argv[1])), sys.argv[2]
assert standing(first) == OLD
kill_everywhere(first, lambda robot: robot.pull(repository), OLD, NEW)
kill_everywhere(first, Site.rollback, NEW, OLD)
