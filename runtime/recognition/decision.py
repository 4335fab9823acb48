"""Accept or reject: from the evidence for one object to the probability that it is the one."""

import math
from typing import Annotated

import msgspec


class Evidence(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How a crop compares with an object's nearest views."""

    similarity: float  # of the whole crop
    patch_similarity: float  # of each patch to its best match
    color_error: float  # between matched patches, once a common tint is taken out
    tint: float  # that common tint, which another lamp may explain
    size_error: float  # log ratio of true sizes; 0 where depth gave none


class Calibration(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A logistic regression on the evidence. It belongs to an encoder, so its pack carries it."""

    weights: Evidence
    bias: float
    threshold: Annotated[float, msgspec.Meta(gt=0, lt=1)]  # the least probability that is accepted

    def log_odds(self, evidence: Evidence) -> float:
        terms = zip(*map(msgspec.structs.astuple, (self.weights, evidence)), strict=True)
        return self.bias + float(sum(weight * value for weight, value in terms))

    @property
    def threshold_log_odds(self) -> float:
        return math.log(self.threshold / (1 - self.threshold))


def probability(log_odds: float) -> float:
    return 0.5 + 0.5 * math.tanh(log_odds / 2)  # the logistic function, without overflow
