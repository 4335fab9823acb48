"""Writing plots."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure

from firstsight.runtime.files import staged


def save(figures: Mapping[str, Figure], folder: Path) -> list[Path]:
    for name, figure in figures.items():
        with staged(folder / name) as draft:
            figure.savefig(draft, dpi=100)
    return [folder / name for name in figures]
