"""The default head: a few small networks that vote on each candidate's evidence."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, silu

from firstsight.runtime.frames import Array
from firstsight.runtime.recognition.evidence import (
    CANDIDATES,
    DISTANCES,
    EVIDENCE,
    RANKED_OBJECTS,
    RANKED_VIEWS,
)

from .graphs import to_onnx
from .packs import HeadGraph

THRESHOLD = 0.5  # where a name and "unknown" are equally likely to be right
_MEMBERS, _WIDTHS = 4, (48, 24, 1)
_BATCH, _LEARNING_RATE, _WEIGHT_DECAY = 1024, 6e-3, 0.1
# In deviations. Real cameras are not the simulated ones, so no fine line may count, least of all
# between a depth camera's crop and a render.
_NOISE, _NOISE_WITH_DEPTH = 0.15, 0.6
_SCALING_EXAMPLES = 10_000
_TRIALS, _HAS_SIZE = EVIDENCE.index("own trials"), EVIDENCE.index("has size")


@dataclass(frozen=True)
class Example:
    evidence: Array  # a row of EVIDENCE for each candidate
    is_own: Array  # of each candidate
    weight: float = 1.0


class EvidenceHead(nn.Module):
    def __init__(self, evidence: Tensor, present: Tensor) -> None:
        """The inputs are a sample, to set their scales by."""
        super().__init__()
        inputs = _inputs(evidence, present)[present > 0]
        self.centre = nn.Buffer(inputs.mean(dim=0))
        self.spread = nn.Buffer(inputs.std(dim=0).clamp(min=0.03))
        sizes = list(pairwise((len(self.centre), *_WIDTHS)))
        self.weights = nn.ParameterList(torch.randn(_MEMBERS, a, b) / a**0.5 for a, b in sizes)
        self.biases = nn.ParameterList(torch.zeros(_MEMBERS, 1, b) for _, b in sizes)

    def forward(self, evidence: Tensor, present: Tensor) -> Tensor:
        """Each candidate's probability. `present` is 0 for a row that holds no candidate."""
        return torch.sigmoid(self.votes(self.scaled(evidence, present)).mean(dim=0)) * present

    def scaled(self, evidence: Tensor, present: Tensor) -> Tensor:
        return ((_inputs(evidence, present) - self.centre) / self.spread).clamp(-5, 5)

    def votes(self, scaled: Tensor) -> Tensor:
        hidden = scaled.reshape(1, -1, len(self.centre))
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            hidden = (silu(hidden) if layer else hidden) @ weight + bias
        return hidden.reshape(_MEMBERS, *scaled.shape[:-1])

    def onnx(self) -> bytes:
        sample = {
            "evidence": torch.zeros(CANDIDATES, len(EVIDENCE)),
            "present": torch.ones(CANDIDATES),
        }
        return to_onnx(self.eval(), sample, ["scores"])


def evidence_graph(content: bytes) -> HeadGraph:
    sizes = {"objects": RANKED_OBJECTS, "views": RANKED_VIEWS}
    return HeadGraph.of(content, kind="evidence", name="evidence", threshold=THRESHOLD, **sizes)


def _inputs(evidence: Tensor, present: Tensor) -> Tensor:
    """The evidence, then the distances against the object's own and against the nearest rival's."""
    count = len(DISTANCES)
    distances, own = evidence[..., :count], evidence[..., count : 2 * count]
    has_own = (evidence[..., _TRIALS, None] > 0).float()
    is_rival = present[..., None, :] * (1 - torch.eye(CANDIDATES))
    rivals = (distances[..., None, :, :] + 100 * (1 - is_rival[..., None])).amin(dim=-2)
    # A far rival and none at all are alike, so learning an unlike object changes no answer.
    lead = (rivals - distances).clamp(-1, 1)
    return torch.cat([evidence, (distances - own) * has_own, lead], dim=-1)


def stacked(examples: Sequence[Example]) -> tuple[Tensor, Tensor, Tensor]:
    """Evidence, presence and truth, each with a place for every candidate."""
    evidence = np.zeros((len(examples), CANDIDATES, len(EVIDENCE)), np.float32)
    present, truth = np.zeros((2, len(examples), CANDIDATES), np.float32)
    for row, example in enumerate(examples):
        count = len(example.is_own)
        evidence[row, :count], truth[row, :count] = example.evidence, example.is_own
        present[row, :count] = 1
    return torch.from_numpy(evidence), torch.from_numpy(present), torch.from_numpy(truth)


def assess(head: EvidenceHead, examples: Sequence[Example]) -> dict[str, float]:
    """The calibration error is the mean gap between the best score and how often it is right."""
    evidence, present, truth = stacked(examples)
    scores, places = head(evidence, present).max(dim=1)
    is_right, is_known = truth[range(len(truth)), places], truth.any(dim=1)
    is_named = (scores >= THRESHOLD).float()
    surplus = torch.bincount((10 * scores).long().clamp(max=9), scores - is_right)
    figures = {
        "known_named": (is_named * is_right)[is_known].mean(),
        "strangers_named": is_named[~is_known].mean(),
        "calibration_error": surplus.abs().sum() / len(scores),
    }
    return {name: round(float(value.nan_to_num()), 3) for name, value in figures.items()}


def train_head(
    examples: Sequence[Example],
    steps: int,
    seed: int = 0,
) -> EvidenceHead:
    torch.manual_seed(seed)
    evidence, present, truth = stacked(examples)
    stride = len(evidence) // _SCALING_EXAMPLES + 1
    head = EvidenceHead(evidence[::stride], present[::stride])
    parts = zip(
        *(torch.split(each, _SCALING_EXAMPLES) for each in (evidence, present)), strict=True
    )
    rows = torch.cat([head.scaled(*part)[part[1] > 0] for part in parts])
    weights = torch.tensor([each.weight for each in examples])[:, None].expand_as(present)[
        present > 0
    ]
    truth = truth[present > 0]
    noise = torch.where(evidence[present > 0][:, _HAS_SIZE, None] > 0, _NOISE_WITH_DEPTH, _NOISE)
    optimizer = torch.optim.AdamW(head.parameters(), _LEARNING_RATE, weight_decay=_WEIGHT_DECAY)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _LEARNING_RATE, total_steps=steps)
    for _ in range(steps):
        batch = torch.randint(len(rows), (_BATCH,))
        votes = head.votes(rows[batch] + noise[batch] * torch.randn(len(batch), rows.shape[1]))
        optimizer.zero_grad()
        targets = truth[batch].expand_as(votes)
        torch.autograd.backward(binary_cross_entropy_with_logits(votes, targets, weights[batch]))
        optimizer.step()
        schedule.step()
    return head.eval().requires_grad_(False)
