"""A vision transformer rewritten in ONNX Runtime's int8 operators, for CPUs.

Weights have a scale per output channel. Activations get one scale a tensor at run time, so a few
large values would leave the rest with few levels. Two exact rewrites prevent that: channels are
evened out as in SmoothQuant (Xiao et al., 2023), and tokens are evened out after the GELU.
"""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.onnx.ops import symbolic, symbolic_multi_out

from .pooling import PooledEncoder

_GELU_MINIMUM = -0.17


def quantised(module: PooledEncoder, samples: Sequence[dict[str, Tensor]]) -> PooledEncoder:
    """A copy that can be exported but not run: torch has no kernels for these operators."""
    module = copy.deepcopy(module)
    ranges = _input_ranges(module, samples)
    block: Any
    for block in module.backbone.blocks:
        attention, mlp = block.attn, block.mlp
        _fold_layer_scale(block.ls1, attention.proj)
        _fold_layer_scale(block.ls2, mlp.fc2)
        _even_out(block.norm1, attention.qkv, ranges[attention.qkv])
        _even_out(block.norm2, mlp.fc1, ranges[mlp.fc1])
        # Attention averages the values, so it passes a scale and a shift through unchanged.
        _even_out(attention.qkv, attention.proj, ranges[attention.proj])
        block.attn, block.mlp = _Attention(attention), _Mlp(mlp)
        block.ls1, block.ls2 = nn.Identity(), nn.Identity()
    return module.eval()


def _input_ranges(
    module: nn.Module, samples: Sequence[dict[str, Tensor]]
) -> dict[nn.Module, Tensor]:
    """For each linear layer, rows that hold the extremes of its input channels."""
    extremes: dict[nn.Module, list[Tensor]] = {}

    def record(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        extremes.setdefault(layer, []).extend(inputs[0][0].aminmax(dim=0))

    for layer in module.modules():
        if isinstance(layer, nn.Linear):
            layer.register_forward_pre_hook(record)
    for sample in samples:
        module(**sample)
    return {layer: torch.stack(rows) for layer, rows in extremes.items()}


def _fold_layer_scale(layer_scale: Any, linear: Any) -> None:
    if not isinstance(layer_scale, nn.Identity):
        linear.weight *= layer_scale.gamma[:, None]
        linear.bias *= layer_scale.gamma


def _even_out(producer: Any, consumer: Any, extremes: Tensor) -> None:
    """Centre and scale the producer's last channels, and undo that in the consumer's weights."""
    low, high = extremes.aminmax(dim=0)
    centre, reach = (high + low) / 2, (high - low) / 2
    # The floors keep a channel that was quiet on the samples from being blown up.
    reach = reach.clamp(min=max(float(reach.median()) / 2, 1e-6))
    importance = (consumer.weight.abs() / _row_maxima(consumer.weight)[:, None]).amax(dim=0)
    scale = (reach / importance.clamp(min=0.1)).sqrt()

    consumer.bias += consumer.weight @ centre
    consumer.weight *= scale
    channels = len(scale)
    producer.bias[-channels:].sub_(centre).div_(scale)
    producer.weight[-channels:].view(channels, -1).div_(scale[:, None])


def _row_maxima(weight: Tensor) -> Tensor:
    return weight.abs().amax(dim=1).clamp(min=1e-12)


class _Linear(nn.Module):
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        scale = _row_maxima(linear.weight) / 127
        self.weight = nn.Buffer((linear.weight.T / scale).round().to(torch.int8).contiguous())
        self.scale = nn.Buffer(scale)
        self.bias = nn.Buffer(linear.bias.detach())

    def forward(self, tokens: Tensor, with_bias: bool = True) -> Tensor:
        return symbolic(
            "com.microsoft::DynamicQuantizeMatMul",
            [tokens, self.weight, self.scale, None, self.bias if with_bias else None],
            dtype=torch.float32,
            shape=(*tokens.shape[:-1], len(self.scale)),
            version=1,
        )


class _Attention(nn.Module):
    def __init__(self, attention: Any) -> None:
        super().__init__()
        self.heads = attention.num_heads
        self.qkv, self.projection = _Linear(attention.qkv), _Linear(attention.proj)

    def forward(self, tokens: Tensor, **_masks: object) -> Tensor:
        levels, scale, zero = symbolic_multi_out(
            "DynamicQuantizeLinear",
            [tokens],
            dtypes=(torch.uint8, torch.float32, torch.uint8),
            shapes=(tokens.shape, (), ()),
        )
        attended = symbolic(
            "com.microsoft::QAttention",
            [levels, self.qkv.weight, self.qkv.bias, scale, self.qkv.scale, None, zero],
            {"num_heads": self.heads},
            dtype=torch.float32,
            shape=tokens.shape,
            version=1,
        )
        return self.projection.forward(attended)


class _Mlp(nn.Module):
    def __init__(self, mlp: Any) -> None:
        super().__init__()
        self.widen, self.narrow = _Linear(mlp.fc1), _Linear(mlp.fc2)

    def forward(self, tokens: Tensor) -> Tensor:
        wide = self.widen.forward(tokens)
        wide = symbolic(
            "com.microsoft::Gelu", [wide], dtype=torch.float32, shape=wide.shape, version=1
        )
        span = wide.amax(dim=-1, keepdim=True) - 2 * _GELU_MINIMUM  # always positive
        narrow = self.narrow.forward(wide * span.reciprocal(), with_bias=False)
        return narrow * span + self.narrow.bias
