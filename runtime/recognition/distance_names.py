"""The names of the distances, for options and settings that must not load numba."""

from typing import Literal, get_args

Distance = Literal[
    "euclidean",
    "manhattan",
    "gower",
    "sorensen",
    "canberra",
    "intersection",
    "motyka",
    "cosine",
    "dice",
    "bhattacharyya",
    "pearson",
    "neyman",
    "chi-squared",
    "divergence",
    "kl",
    "symmetric-kl",
]
DISTANCES: tuple[Distance, ...] = get_args(Distance)
