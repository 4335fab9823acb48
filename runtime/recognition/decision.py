"""Accept or reject: from similarities to the probability that a name is right."""

import msgspec


class Calibration(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How one encoder's similarities map to probabilities. A model pack carries it."""

    even_similarity: float = 0.6
    slope: float = 25.0
