"""Choosing what runs a graph: the fastest way that gives the right answer on this machine."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from ..errors import FirstsightError
from .pack import Precision
from .sessions import CPU, CUDA, TENSORRT, Session, is_available, threads_sparing

PROVIDERS = {"tensorrt": TENSORRT, "cuda": CUDA, "cpu": CPU}
BEST_FIRST = tuple(PROVIDERS)


class Way(NamedTuple):
    provider: str
    precision: Literal["fp16", "float", "int8"]

    @property
    def graph(self) -> Precision:
        """TensorRT makes its own FP16 from the float graph."""
        return "float" if self.precision == "fp16" else self.precision

    def __str__(self) -> str:
        return f"{self.precision} on {self.provider}"


# The int8 graph's operators exist only for the CPU.
_WAYS = (
    Way(TENSORRT, "fp16"),
    Way(TENSORRT, "float"),
    Way(CUDA, "float"),
    Way(CPU, "int8"),
    Way(CPU, "float"),
)


@dataclass(frozen=True)
class Choice:
    way: Way
    session: Session
    rejected: list[str]  # the faster ways that failed, each with why


def ways_of(providers: Sequence[str]) -> list[Way]:
    """Those that this build of ONNX Runtime offers, in the order given."""
    for name in providers:
        if name not in PROVIDERS:
            raise FirstsightError(
                f"there is no provider {name!r}", f"choose from {', '.join(PROVIDERS)}"
            )
    offered = [PROVIDERS[name] for name in providers if is_available(PROVIDERS[name])]
    if not offered:
        raise FirstsightError(
            f"this ONNX Runtime has none of the providers {list(providers)}",
            "add cpu to them, or run: firstsight doctor",
        )
    return [way for provider in offered for way in _WAYS if way.provider == provider]


def choose(
    ways: Sequence[Way],
    path_of: Callable[[Precision], Path],
    self_test: Callable[[Session, Way], str | None],
    subject: str,
    repair: str,
    spared_cores: int = 0,
) -> Choice:
    """The first way whose `self_test`, which also warms it, names no fault."""
    rejected: list[str] = []
    for way in ways:
        outcome = _try(way, path_of(way.graph), self_test, threads_sparing(spared_cores))
        if isinstance(outcome, str):
            rejected.append(" ".join(f"{way} {outcome}".split()))
            continue
        if rejected:
            logging.getLogger(__name__).warning(
                "warning: %s runs as %s, because %s; run: firstsight doctor",
                *(subject, way, ", and ".join(rejected)),
            )
        return Choice(way, outcome, rejected)
    raise FirstsightError(f"{subject} fails its self-test: {', '.join(rejected)}", repair)


def _try(
    way: Way, path: Path, self_test: Callable[[Session, Way], str | None], threads: int
) -> Session | str:
    try:
        session = Session(path, way.provider, way.precision == "fp16", threads)
        fault = self_test(session, way) if session.provider == way.provider else "does not start"
    except FirstsightError:
        raise
    except Exception as error:  # ONNX Runtime's errors have no narrower base class
        return f"does not run ({error})"
    return fault or session
