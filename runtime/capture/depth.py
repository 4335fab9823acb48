"""Depth as cameras and files keep it: whole units in 16 bits."""

import numpy as np

from ..frames import Array

_UNITS_PER_M = (1000, 4000, 5000, 10000)  # D400, L515, TUM's files, D405


def units_per_m_of(depth_m: Array) -> int:
    """The unit that this depth was measured in, so that saving loses nothing; else millimetres."""
    for units_per_m in _UNITS_PER_M:
        units = depth_m * np.float32(units_per_m)
        if np.abs(units - np.rint(units)).max() < 0.02:
            return units_per_m
    return _UNITS_PER_M[0]


def to_units(depth_m: Array, units_per_m: int) -> Array:
    """What is too far for 16 bits counts as not measured."""
    units = np.rint(depth_m * np.float32(units_per_m))
    return np.where(units < 65535, units, 0).astype(np.uint16)


def to_metres(units: Array, units_per_m: float) -> Array:
    depth_m: Array = np.divide(units, np.float32(units_per_m), dtype=np.float32)
    depth_m[units == 65535] = 0  # how many cameras mark a pixel that is out of range
    return depth_m
