"""From a vision transformer's tokens to one feature vector."""

import torch
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor
from torch.nn.functional import avg_pool2d, normalize

# Part of every encoder's identity. Raise it with any change to what `forward` returns.
POOLING_VERSION = 1


class PooledEncoder(torch.nn.Module):
    """The class token, joined with the mean of the patch tokens that lie on the object."""

    def __init__(self, backbone: VisionTransformer) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, image: Tensor, mask: Tensor) -> Tensor:
        tokens = self.backbone.forward_features(image)[0]
        coverage = avg_pool2d(mask, self.backbone.patch_embed.patch_size).reshape(1, -1)
        patches = coverage @ tokens[self.backbone.num_prefix_tokens :]
        return normalize(torch.cat([normalize(tokens[:1]), normalize(patches)], dim=1))[0]
