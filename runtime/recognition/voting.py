"""The vote of the k nearest stored vectors.

Of equal distances, the earlier stored is the nearer. A tie in votes goes to the tied class that
has the nearest member. An infinite distance leaves that vector out.
"""

from collections.abc import Sequence

import numpy as np

from ..errors import FirstsightError
from ..frames import Array

NOBODY = -1  # the answer where every stored vector is left out


def vote(distances: Array, labels: Array, k: int) -> Array:
    """The (q,) winners, from (q, m) distances and (m,) labels from 0 up. k may exceed m."""
    return np.asarray(votes(distances, labels, [k])[0])


def votes(distances: Array, labels: Array, ks: Sequence[int]) -> Array:
    """A row of winners for each k, from one search."""
    if min(ks) < 1:
        raise FirstsightError(f"k is {min(ks)}", "give 1 or more")
    if distances.shape[1:] != np.shape(labels):
        raise ValueError(f"{distances.shape} distances do not fit {np.shape(labels)} labels")
    if not distances.size:
        return np.full((len(ks), len(distances)), NOBODY)
    # The index -1, for no neighbour, finds the label that is put last.
    voters = np.append(np.asarray(labels, np.int64), NOBODY)[nearest(distances, max(ks))]
    return np.array([_majority(voters[:, :k]) for k in ks])


def nearest(distances: Array, k: int) -> Array:
    """(q, min(k, m)) columns, nearest first; -1 once only infinite distances are left."""
    left, rows = distances.astype(np.result_type(distances, np.float32)), np.arange(len(distances))
    columns = np.empty((len(left), min(k, left.shape[1])), np.int64)
    # For a small k this is quicker than a partition, which would not keep the order of ties.
    for place in range(columns.shape[1]):
        best = left.argmin(axis=1)
        columns[:, place] = np.where(left[rows, best] < np.inf, best, -1)
        left[rows, best] = np.inf
    return columns


def _majority(voters: Array) -> Array:
    rows = np.arange(len(voters))
    ballots = rows[:, None] * (voters.max() + 2) + voters
    _, where, counts = np.unique(ballots.ravel(), return_inverse=True, return_counts=True)
    support = counts[where].reshape(voters.shape) * (voters != NOBODY)
    return np.asarray(voters[rows, support.argmax(axis=1)])
