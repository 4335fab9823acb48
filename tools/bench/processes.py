"""What one run of the real command costs.

A child's peak memory starts at its parent's, so this file is also the small process in between.
"""

import json
import os
import resource
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from firstsight.runtime.errors import FirstsightError

_PATIENCE_S = 3600


@dataclass(frozen=True)
class Cost:
    wall_s: float
    cpu_s: float
    peak_mb: float
    printed: str

    @property
    def lines(self) -> list[Any]:
        return [json.loads(line) for line in self.printed.splitlines()]


def cost_of(home: Path, *arguments: object) -> Cost:
    words = [*map(str, arguments)]
    environment = {**os.environ, "FIRSTSIGHT_HOME": str(home)}
    done = subprocess.run(
        [sys.executable, "-m", __name__, *words], env=environment, capture_output=True, text=True
    )
    if done.returncode:
        raise FirstsightError(f"{' '.join(words[:2])} failed", f"it said: {done.stderr[-500:]}")
    return Cost(*json.loads(done.stdout))


def _run(arguments: list[str]) -> None:
    command, began_s = [sys.executable, "-m", "firstsight.tools.cli"], time.perf_counter()
    done = subprocess.run(
        command + arguments, stdout=subprocess.PIPE, text=True, timeout=_PATIENCE_S
    )
    wall_s, used = time.perf_counter() - began_s, resource.getrusage(resource.RUSAGE_CHILDREN)
    print(json.dumps([wall_s, used.ru_utime + used.ru_stime, used.ru_maxrss / 977, done.stdout]))
    sys.exit(done.returncode)


if __name__ == "__main__":
    _run(sys.argv[1:])
