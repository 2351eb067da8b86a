"""Exports a timm or Hugging Face classifier, with the preprocessing that it ships."""

from collections import Counter
from pathlib import Path

import torch

from mexmi_lab.importing.options import ImportOptions
from shared.config import parse
from shared.errors import InputError
from shared.files import file_digest
from shared.learning import pretrained
from shared.learning.onnx_export import export_onnx
from shared.modalities import ImageSpec, TextSpec
from shared.modalities.task import Task
from shared.models.bundle import BundleRecord
from shared.models.runtimes.imported import ImportedOnnx, PixelFeed, TokenFeed
from shared.models.tokenizer import TOKENIZER_FILE


def from_hub(name: str, folder: Path, stated: ImportOptions) -> BundleRecord:
    if own := stated.model_dump(
        exclude_defaults=True, exclude={"classes", "mirror", "preflight", "reading"}
    ):
        raise InputError(
            f"{name} states its own preprocessing and outputs, so --{next(iter(own))} cannot apply."
        )
    source, config = pretrained.fetch(name)
    if config.get("problem_type") not in (None, "single_label_classification"):
        raise InputError(f"{name} does not choose one class for each input.")
    if any(kind.endswith("ForSequenceClassification") for kind in config.get("architectures", ())):
        classes = stated.classes_or(pretrained.names_in(config))
        tokens = _export_text(source, folder)
        runtime = ImportedOnnx(inputs=tokens, batch=1, output="scores", gives="logits")
        return BundleRecord.seal(folder, Task(classes=classes, inputs=TextSpec()), runtime)
    model = pretrained.image_model(name)
    (height, width, channels), classes = model.shape, stated.classes_or(_distinct(model.classes))
    example = torch.zeros(2, channels, height, width)
    export_onnx(model.network, {"pixels": example}, {0: "rows"}, folder / ImportedOnnx.file)
    pixels = PixelFeed(name="pixels", **dict(model.pixels))
    sides = {"height": height, "width": width, "channels": channels}
    crop = model.crop and min(model.crop, 1)  # A few models pad instead.
    spec = parse(ImageSpec, sides | {"mirror": stated.mirror, "crop": crop}, "The model's input")
    runtime = ImportedOnnx(inputs=pixels, output="scores", gives="logits")
    return BundleRecord.seal(folder, Task(classes=classes, inputs=spec), runtime)


def _export_text(source: Path, folder: Path) -> TokenFeed:
    """It will run one text at a time, since padding a batch would waste much of the work."""
    transformers = pretrained.library("transformers")
    tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        source, use_safetensors=True, trust_remote_code=False
    )
    encoded = tokenizer(["An example of some length."], return_tensors="pt")
    examples = {name: encoded[name] for name in ("input_ids", "attention_mask")}
    export_onnx(
        pretrained.Logits(model, *examples), examples, {1: "words"}, folder / ImportedOnnx.file
    )
    tokenizer.backend_tokenizer.save(str(folder / TOKENIZER_FILE))
    return TokenFeed(
        names=("input_ids", "attention_mask"),
        max_length=min(
            tokenizer.model_max_length, getattr(model.config, "max_position_embeddings", 512)
        ),
        tokenizer_digest=file_digest(folder / TOKENIZER_FILE),
    )


def _distinct(names: tuple[str, ...] | None) -> tuple[str, ...] | None:
    """ImageNet has two classes called crane, and answers name classes."""
    counts = Counter(names)
    return names and tuple(n if counts[n] == 1 else f"{n} ({i})" for i, n in enumerate(names))
