"""From a vision transformer's tokens to the vectors that recognition compares."""

import numpy as np
import torch
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor
from torch.nn.functional import avg_pool2d, normalize

from firstsight.runtime.recognition.description import PATCH_LENGTH

# Part of every encoder's identity. Raise it with any change to what `forward` returns.
POOLING_VERSION = 1


class PooledEncoder(torch.nn.Module):
    def __init__(self, backbone: VisionTransformer) -> None:
        super().__init__()
        self.backbone = backbone
        # A random projection keeps angles. NumPy's legacy generator never changes its stream.
        random = np.random.RandomState(0).standard_normal((backbone.embed_dim, PATCH_LENGTH))
        left, _, right = np.linalg.svd(random, full_matrices=False)
        self.projection = torch.nn.Buffer(torch.from_numpy(left @ right).float())

    def forward(self, image: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """The class token joined with the mean of the object's patch tokens; and each patch's."""
        tokens = self.backbone.forward_features(image)[0]
        patches = tokens[self.backbone.num_prefix_tokens :]
        coverage = avg_pool2d(mask, self.backbone.patch_embed.patch_size).reshape(1, -1)
        joined = torch.cat([normalize(tokens[:1]), normalize(coverage @ patches)], dim=1)
        return normalize(joined)[0], normalize(patches @ self.projection)
