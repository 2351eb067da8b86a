"""Public models without their heads, as torch modules that give one vector for each input."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import torch
from torch import nn

from shared.errors import InputError
from shared.files import file_digest, write_bytes
from shared.learning.onnx_export import export_onnx
from shared.learning.pretrained import fetch, library, pixel_form
from shared.modalities import ImageSpec, Modality
from shared.models.encoder import ENCODER_FILE, EncoderRecord, Pixels, Tokens
from shared.models.tokenizer import TOKENIZER_FILE

MAX_TOKENS = 256


@dataclass(frozen=True)
class Backbone:
    name: str
    network: nn.Module
    reads: Pixels | Tokens
    tokenizer: str | None = None

    def export(self, folder: Path) -> None:
        """Write a folder that `Encoder` reads."""
        if isinstance(self.reads, Pixels):
            example, free_axes = torch.zeros(2, 3, self.reads.side, self.reads.side), {0: "rows"}
        else:
            example, free_axes = torch.ones(2, 7, dtype=torch.int64), {0: "rows", 1: "tokens"}
        export_onnx(self.network.cpu(), {"inputs": example}, free_axes, folder / ENCODER_FILE)
        if self.tokenizer:
            write_bytes(folder / TOKENIZER_FILE, self.tokenizer.encode())
        files: list[Any] = [ENCODER_FILE, TOKENIZER_FILE] if self.tokenizer else [ENCODER_FILE]
        digests = {file: file_digest(folder / file) for file in files}
        EncoderRecord(name=Path(self.name).name, reads=self.reads, digests=digests).write(folder)


def load_backbone(name: str, spec: Modality) -> Backbone:
    folder, config = fetch(name)
    try:
        if not isinstance(spec, ImageSpec):
            return _for_text(name, folder, config)
        side = max(spec.height, spec.width)
        if "pretrained_cfg" in config:
            return _from_timm(name, folder, side)
        return _for_images(name, folder, config, side)
    except (OSError, ValueError, TypeError) as error:
        cause = str(error).strip().splitlines()[0]
        raise InputError(f"{name} is not an encoder of {spec.kind} inputs: {cause}") from None


def _for_text(name: str, folder: Path, config: dict[str, Any]) -> Backbone:
    model = _transformer(folder, "input_ids")
    tokenizer = library("transformers").AutoTokenizer.from_pretrained(folder)
    reads = Tokens(max_length=min(config.get("max_position_embeddings", MAX_TOKENS), MAX_TOKENS))
    return Backbone(name, _MeanOfTokens(model), reads, tokenizer.backend_tokenizer.to_str())


def _from_timm(name: str, folder: Path, side: int) -> Backbone:
    network = library("timm").create_model(f"local-dir:{folder}", pretrained=True, num_classes=0)
    stated = network.pretrained_cfg
    trained_on = stated["input_size"][-1]
    side = trained_on if stated.get("fixed_input_size") else min(max(side, 64), trained_on)
    form = pixel_form(1, stated["mean"], stated["std"])
    return Backbone(name, network, Pixels(side=side, form=form))


def _for_images(name: str, folder: Path, config: dict[str, Any], side: int) -> Backbone:
    model = _transformer(folder, "pixel_values")
    steps = library("transformers").AutoImageProcessor.from_pretrained(folder)
    if config["model_type"] == "dinov2":  # It takes any number of patches, and few suffice.
        side = config["patch_size"] * min(math.ceil(2 * side / config["patch_size"]), 8)
    else:
        side = config.get("image_size", 224)
    form = pixel_form(1, steps.image_mean, steps.image_std)
    return Backbone(name, _PooledImage(model), Pixels(side=side, form=form))


def _transformer(folder: Path, reads: str) -> nn.Module:
    model = library("transformers").AutoModel.from_pretrained(
        folder, use_safetensors=True, trust_remote_code=False, dtype=torch.float32
    )
    if model.main_input_name != reads:
        raise ValueError(f"it reads {model.main_input_name}")
    return cast(nn.Module, model)


class _MeanOfTokens(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        """A token below zero is padding."""
        real = tokens >= 0
        states = self.model(tokens.clamp(min=0), attention_mask=real.long()).last_hidden_state
        return cast(torch.Tensor, (states * real[..., None]).sum(1) / real.sum(1, keepdim=True))


class _PooledImage(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        """A convolutional network's mean, or a transformer's class token beside its mean patch."""
        states = cast(torch.Tensor, self.model(pixels).last_hidden_state)
        if states.ndim == 4:
            return states.mean(dim=(2, 3))
        return torch.cat([states[:, 0], states[:, 1:].mean(dim=1)], dim=1)
