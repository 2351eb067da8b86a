"""An ONNX model that reads tokens, with the files that Optimum saves beside it."""

from pathlib import Path
from typing import Any

import orjson

from shared.errors import InputError
from shared.files import copy_file, file_digest, read_text
from shared.models.tokenizer import TOKENIZER_FILE
from shared.protocols.tensor_spec import TensorSpec

_LONGEST = 512


def config_beside(model: Path, name: str = "config.json") -> dict[str, Any]:
    try:
        return dict(orjson.loads(read_text(file))) if (file := _beside(model, name)) else {}
    except ValueError, TypeError:
        raise InputError(f"{name} beside {model} is not a JSON object.") from None


def token_feed(model: Path, inputs: list[TensorSpec], folder: Path) -> dict[str, Any]:
    if not (tokenizer := _beside(model, TOKENIZER_FILE)):
        raise InputError(
            f"This model reads tokens; put its {TOKENIZER_FILE} beside {model}. "
            "A Hugging Face tokenizer's save_pretrained writes one."
        )
    copy_file(tokenizer, folder / TOKENIZER_FILE)
    config, fixed = config_beside(model), inputs[0].shape[-1]
    stated = config_beside(model, "tokenizer_config.json").get("model_max_length")
    positions = config.get("max_position_embeddings", _LONGEST)
    if "roberta" in config.get("model_type", ""):  # Its positions begin at two.
        positions -= 2
    return {
        "kind": "tokens",
        "names": [each.name for each in inputs],
        "dtype": inputs[0].dtype,
        "max_length": fixed or min(stated or positions, positions),
        "padding_id": (config.get("pad_token_id") or 0) if fixed else None,
        "tokenizer_digest": file_digest(tokenizer),
    }


def _beside(model: Path, name: str) -> Path | None:
    """On the hub, the model lies in a folder `onnx` below the other files."""
    places = [model.parent, *([model.parent.parent] if model.parent.name == "onnx" else [])]
    return next((place / name for place in places if (place / name).is_file()), None)
