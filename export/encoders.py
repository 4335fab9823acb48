"""The encoders that can be exported, and their torch modules."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

import huggingface_hub
import msgspec
import timm
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from timm.models.vision_transformer import VisionTransformer

from firstsight.runtime.crops import Crop
from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.frames import Array
from firstsight.runtime.recognition.decision import Calibration, Evidence
from firstsight.runtime.recognition.description import Description, describe
from firstsight.runtime.recognition.pack import Preprocessing

from .pooling import POOLING_VERSION, PooledEncoder
from .quiet import quiet

IMAGENET = Preprocessing(mean_rgb=(0.485, 0.456, 0.406), deviation_rgb=(0.229, 0.224, 0.225))
# Fitted by `firstsight bench calibration`.
_DINOV2_SMALL = Calibration(Evidence(1.3, 16.2, -7.3, -17.1, -13.7), bias=-8.6, threshold=0.85)


@dataclass(frozen=True)
class Recipe:
    name: str
    timm_model: str  # also its repository under timm/ on the Hugging Face hub
    preprocessing: Preprocessing
    calibration: Calibration
    timm_options: dict[str, int] = field(default_factory=dict)


ENCODERS = {
    recipe.name: recipe
    for recipe in [
        Recipe("dinov2-small", "vit_small_patch14_dinov2.lvd142m", IMAGENET, _DINOV2_SMALL),
    ]
}


@dataclass(frozen=True)
class TorchEncoder:
    recipe: Recipe
    module: PooledEncoder
    encoder_id: str

    def inputs(self, crop: Crop) -> dict[str, torch.Tensor]:
        arrays = self.recipe.preprocessing.inputs(crop)
        return {name: torch.from_numpy(array) for name, array in arrays.items()}

    def encode(self, crop: Crop) -> Description:
        return describe(crop, *self.run(crop))

    def run(self, crop: Crop) -> tuple[Array, Array]:
        with torch.inference_mode():
            features, tokens = self.module(**self.inputs(crop))
        return features.numpy(), tokens.numpy()


def recipe_named(name: str) -> Recipe:
    if name not in ENCODERS:
        raise FirstsightError(f"there is no encoder {name!r}", f"choose from {', '.join(ENCODERS)}")
    return ENCODERS[name]


def load_encoder(recipe: Recipe, weights: Path | None = None) -> TorchEncoder:
    """With the hub's weights, unless a safetensors file is given."""
    path = weights or _download(recipe)
    fix = f"pass --weights a copy of model.safetensors from {_hub_page(recipe)}"
    if not path.is_file():
        raise FirstsightError(f"there is no file {path}", fix)
    try:
        tensors = load_file(path)
    except SafetensorError as error:
        raise FirstsightError(f"{path} is not a whole safetensors file", fix) from error
    if not tensors:  # timm would take that as a request to download
        raise FirstsightError(f"{path} holds no weights", fix)
    # Before timm resamples the position embedding, which rounds differently on another CPU.
    encoder_id = _identity(recipe, tensors)
    try:
        backbone = timm.create_model(
            recipe.timm_model,
            pretrained=True,
            pretrained_cfg_overlay={"state_dict": tensors},
            img_size=recipe.preprocessing.side_pixels,
            num_classes=0,
            **recipe.timm_options,  # type: ignore[arg-type]
        )
    except (RuntimeError, ValueError, LookupError) as error:
        raise FirstsightError(f"{path} does not hold weights of {recipe.name}", fix) from error
    module = PooledEncoder(cast(VisionTransformer, backbone)).eval().requires_grad_(False)
    return TorchEncoder(recipe, module, encoder_id)


def _download(recipe: Recipe) -> Path:
    try:
        with quiet():
            path = huggingface_hub.hf_hub_download(f"timm/{recipe.timm_model}", "model.safetensors")
    except Exception as error:  # the hub's errors come from several HTTP and storage libraries
        raise FirstsightError(
            f"model.safetensors could not be downloaded from {_hub_page(recipe)} "
            f"({type(error).__name__})",
            "check the network and the disk space, or fetch it elsewhere and pass --weights FILE",
        ) from error
    return Path(path)


def _hub_page(recipe: Recipe) -> str:
    return f"https://huggingface.co/timm/{recipe.timm_model}"


def _identity(recipe: Recipe, tensors: dict[str, torch.Tensor]) -> str:
    """A hash of all that decides the features, and of nothing that depends on the machine."""
    shapes = {name: tuple(tensor.shape) for name, tensor in tensors.items()}
    design = recipe.timm_model, recipe.timm_options, recipe.preprocessing, POOLING_VERSION, shapes
    digest = hashlib.sha256(msgspec.json.encode(design, order="sorted"))
    for name in sorted(tensors):
        digest.update(tensors[name].float().numpy().tobytes())
    return f"{recipe.name}-{digest.hexdigest()[:16]}"
