"""The tracking kernels. A group of threads takes one job: a set of samples and a view.

A launch costs more than one iteration's sums, so all the iterations run in one.
"""

from typing import Any

import numpy as np
from numba import cuda

from ...frames import Array
from ..alignment import DAMPING, SQUARE_METRES, hold_weight, sum_samples, support_rows
from .algebra import Numbers, four, inverted, motion, pose_at, row_times, solve, times
from .compiling import THREADS, borrowed, device_function, device_kernel

# What `aligner.py` lays out. Samples: their number, points, normals and two textures.
# A view: this header, points, normals, two textures, distances outside, and its mask.
# Then come the jobs, and after them the stages.
_HEIGHT, _WIDTH, _PINHOLE, _NOISE, _SUPPORT_SHARE, _SUPPORT, _VIEW_HEADER = 0, 1, 2, 6, 7, 8, 12
_SAMPLES, _VIEW, _SOURCE_POSE, _VIEW_POSE, JOB = 0, 1, 2, 14, 26
_TEXTURE, _SLACK, _COUNT, _ITERATIONS, _WEIGHT, _SETTLED, STAGE = range(7)
# Results: the lower triangle of the 7x7 product, or a pose; then five tallies.
PRODUCTS, SUMS, ALIGNED = 28, 33, 17

_PADDED_THREADS = THREADS | 1  # an odd stride keeps the rows in different banks
_DAMPING, _SQUARE_METRES = (each.diagonal().astype(np.float32) for each in (DAMPING, SQUARE_METRES))
_F = np.float32
_I: Any = np.int64  # sums of signed and unsigned numbers would be floats


@device_function
def _add_row(products: Array, _: int, row: Numbers) -> None:
    for a in range(7):
        for b in range(7):
            if b <= a:
                products[a * (a + 1) // 2 + b] += row[a] * row[b]


_sum_samples = borrowed(sum_samples, _add_row=_add_row)
_hold_weight, _support_rows = borrowed(hold_weight), borrowed(support_rows)


@device_function
def _sum_job(
    floats: Array, words: Array, job: int, stage: int, pose: Numbers, parts: Array, sums: Array
) -> None:
    """The whole group calls this together, and then finds the totals in `sums`."""
    at, view = _I(words[job + _SAMPLES]), _I(words[job + _VIEW])
    size, level = np.int32(floats[at]), np.int32(floats[stage + _TEXTURE])
    samples = floats[at + 1 :], floats[at + 1 + 3 * size :], floats[at + 1 + (6 + level) * size :]
    shape = np.int32(floats[view + _HEIGHT]), np.int32(floats[view + _WIDTH])
    planes, pixels = floats[view + _VIEW_HEADER :], shape[0] * shape[1]
    thread, products = cuda.threadIdx.x, cuda.local.array(PRODUCTS, np.float32)
    for n in range(PRODUCTS):
        products[n] = 0
    _, (matched, contradicted, hidden, difference, energy) = _sum_samples(
        (thread, min(size, np.int32(floats[stage + _COUNT])), THREADS),
        samples,
        times(inverted(pose), pose_at(floats, job + _SOURCE_POSE)),
        pose,
        (planes, planes[3 * pixels :], planes[(6 + level) * pixels :], planes[8 * pixels :]),
        words[view + _VIEW_HEADER + 9 * pixels :],
        shape,
        four(floats, view + _PINHOLE),
        floats[stage + _SLACK],
        floats[view + _NOISE],
        products,
    )
    for n in range(PRODUCTS):
        parts[n, thread] = products[n]
    counts = _F(np.int32(matched)), _F(np.int32(contradicted)), _F(np.int32(hidden))
    for n, tally in enumerate(counts + (difference, energy)):  # noqa: RUF005 (numba has no *)
        parts[PRODUCTS + n, thread] = tally
    cuda.syncthreads()
    # In a fixed order, so that a scan can be repeated exactly.
    for n in range(thread, SUMS, THREADS):
        total = _F(0)
        for other in range(THREADS):
            total += parts[n, other]
        sums[n] = total
    cuda.syncthreads()


@device_kernel("f4[::1], u4[::1], i8, i8, i8, f4[::1]")
def sum_pairs(floats: Array, words: Array, jobs: int, count: int, _: int, results: Array) -> None:
    parts, stage = cuda.shared.array((SUMS, _PADDED_THREADS), np.float32), jobs + count * JOB
    for n in range(cuda.blockIdx.x, count, cuda.gridDim.x):
        job, sums = jobs + n * JOB, results[n * SUMS :]
        _sum_job(floats, words, job, stage, pose_at(floats, job + _VIEW_POSE), parts, sums)


@device_kernel("f4[::1], u4[::1], i8, i8, i8, f4[::1]")
def align_each(
    floats: Array, words: Array, jobs: int, count: int, stages: int, results: Array
) -> None:
    """Every thread works out the same steps, which spares handing them round."""
    parts = cuda.shared.array((SUMS, _PADDED_THREADS), np.float32)
    sums = cuda.shared.array(SUMS, np.float32)
    step = cuda.local.array(6, np.float32)
    for n in range(cuda.blockIdx.x, count, cuda.gridDim.x):
        job, turned_rad = jobs + n * JOB, _F(0)
        pose, view = pose_at(floats, job + _VIEW_POSE), _I(words[job + _VIEW])
        for number in range(stages):
            stage = jobs + count * JOB + number * STAGE
            for _ in range(np.int32(floats[stage + _ITERATIONS])):
                _sum_job(floats, words, job, stage, pose, parts, sums)
                _find_step(floats, view, pose, floats[stage + _WEIGHT], turned_rad, sums, step)
                pose, turned_rad, moved_m2 = times(motion(step), pose), turned_rad + step[2], _F(0)
                for k in range(6):
                    moved_m2 += _SQUARE_METRES[k] * step[k] * step[k]
                if moved_m2 < floats[stage + _SETTLED]:
                    break
        if cuda.threadIdx.x == 0:
            for k in range(12):
                results[n * ALIGNED + k] = pose[k]
            for k in range(5):
                results[n * ALIGNED + 12 + k] = sums[PRODUCTS + k]


@device_function
def _find_step(
    floats: Array,
    view: int,
    pose: Numbers,
    weight: np.float32,
    turned_rad: np.float32,
    sums: Array,
    step: Array,
) -> None:
    system = cuda.local.array((6, 7), np.float32)
    up, east, north = _support_rows(*row_times(four(floats, view + _SUPPORT), inverted(pose)))
    support_weight, hold = weight * floats[view + _SUPPORT_SHARE], _hold_weight(weight, turned_rad)
    for a in range(6):
        for b in range(7):
            support = up[a] * up[b] + east[a] * east[b] + north[a] * north[b]
            high, low = max(a, b), min(a, b)
            system[a, b] = sums[high * (high + 1) // 2 + low] + support_weight * support
        system[a, a] += weight * _DAMPING[a]
    system[2, 2] += hold
    system[2, 6] -= hold * turned_rad
    solve(system, step)
