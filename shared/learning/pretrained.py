"""Classifiers from timm or Hugging Face, by name or folder. No remote code or pickle runs."""

import importlib
import os
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, cast

import orjson
import torch
from torch import nn

from shared.errors import InputError
from shared.files import content_key, file_digest
from shared.protocols.io_spec import PixelForm

_SUFFIXES = (".json", ".safetensors", ".txt", ".model")


@dataclass(frozen=True)
class ImageModel:
    """`network` maps `[n, channels, height, width]`, scaled as `pixels` says, to logits."""

    network: nn.Module
    classes: tuple[str, ...] | None
    shape: tuple[int, int, int]
    """Height, width and channels."""
    pixels: PixelForm
    crop: float | None
    """The centre that it looks at, as a share of the shorter side. None if it stretches."""


class Logits(nn.Module):
    """Hugging Face's models return an object, and take their inputs by name."""

    def __init__(self, model: nn.Module, *names: str) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, first: torch.Tensor, second: torch.Tensor | None = None) -> torch.Tensor:
        given = dict(zip(self.names, (first, second), strict=False))
        return cast(torch.Tensor, self.model(**given).logits)


def library(name: str) -> Any:
    """Import one that takes seconds to load, with its usage reports and chatter turned off."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    return importlib.import_module(name)


def fetch(name: str) -> tuple[Path, dict[str, Any]]:
    """The model's folder, and its `config.json`."""
    folder = Path(name) if Path(name).is_dir() else _download(name)
    if not (folder / "config.json").is_file() or not any(folder.glob("*.safetensors")):
        raise InputError(
            f"{name} needs a config.json and safetensors weights; pickles are not read."
        )
    return folder, orjson.loads((folder / "config.json").read_bytes())


def digest_of(name: str) -> str:
    """Changes when the model's weights or configuration do."""
    files = sorted(file for file in fetch(name)[0].iterdir() if file.suffix in _SUFFIXES)
    return content_key(*(_digest(file, file.stat().st_mtime_ns) for file in files))


@cache
def _digest(file: Path, modified: int) -> str:
    return file_digest(file)


@cache
def _download(name: str) -> Path:
    hub, wanted = library("huggingface_hub"), [f"*{suffix}" for suffix in _SUFFIXES]
    try:
        # With the weights at hand, the hub is asked only whether they have changed.
        is_held = isinstance(hub.try_to_load_from_cache(name, "model.safetensors"), str)
        with hub.utils.disable_progress_bars() if is_held else nullcontext():
            return Path(hub.snapshot_download(name, allow_patterns=wanted))
    except Exception as error:  # The hub's errors and its client's share no narrower base.
        raise InputError(
            f"{name} is not a file or folder, and the Hugging Face hub did not give it "
            f"({type(error).__name__})."
        ) from None


def names_in(config: dict[str, Any]) -> tuple[str, ...] | None:
    """None if the model has no names but the library's placeholders."""
    named = config.get("id2label") or dict(enumerate(config.get("label_names") or ()))
    names = tuple(str(named[index]) for index in sorted(named, key=int))
    return names if names and names[0] != "LABEL_0" else None


def image_model(name: str, classes: int | None = None) -> ImageModel:
    """With `classes`, it gets a fresh head of that size."""
    folder, config = fetch(name)
    if "pretrained_cfg" in config:
        return _from_timm(folder, config, classes)
    transformers = library("transformers")
    head = {"num_labels": classes, "ignore_mismatched_sizes": True} if classes else {}
    try:
        model = transformers.AutoModelForImageClassification.from_pretrained(
            folder, use_safetensors=True, trust_remote_code=False, **head
        )
        steps = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"{name} is not an image classifier: {str(error).splitlines()[0]}"
        ) from None
    sample = library("PIL.Image").new("RGB", (512, 512))
    channels, height, width = steps(sample, return_tensors="pt")["pixel_values"].shape[1:]
    mean, std = (steps.image_mean, steps.image_std) if steps.do_normalize else ((0,), (1,))
    scale = 255 * steps.rescale_factor if steps.do_rescale else 255
    network = Logits(model, "pixel_values")
    shape, crop = (height, width, channels), _crop_of(steps.to_dict(), height)
    return ImageModel(network, names_in(config), shape, pixel_form(scale, mean, std), crop)


def _crop_of(steps: dict[str, Any], side: int) -> float | None:
    size, share = steps.get("size") or {}, steps.get("crop_pct")
    resized = size.get("shortest_edge") or size.get("height")
    if steps.get("do_center_crop") and resized:
        return float(side / resized * (share or 1))
    # ConvNeXt's processor, which ResNets share, crops only below this size.
    return share if side < 384 else None


def _from_timm(folder: Path, config: dict[str, Any], classes: int | None) -> ImageModel:
    timm = library("timm")
    head = {"num_classes": classes} if classes else {}
    network = timm.create_model(f"local-dir:{folder}", pretrained=True, **head)
    stated, names = network.pretrained_cfg, names_in(config)
    if names is None and (subset := timm.data.infer_imagenet_subset(network)):
        names = tuple(timm.data.ImageNetInfo(subset).label_descriptions())
    channels, height, width = stated["input_size"]
    shape = height, width, channels
    crop = stated.get("crop_pct") if stated.get("crop_mode", "center") == "center" else None
    return ImageModel(network, names, shape, pixel_form(1, stated["mean"], stated["std"]), crop)


def pixel_form(scale: float, mean: Any, std: Any) -> PixelForm:
    return PixelForm(dtype="float32", layout="channels-first", scale=scale, mean=mean, std=std)
