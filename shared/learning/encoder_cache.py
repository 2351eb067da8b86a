"""Encoders exported once, and their vectors computed once, in a folder that many attacks share."""

from pathlib import Path

import numpy as np
import torch
from filelock import FileLock

from shared.errors import InputError
from shared.files import content_key, link_file, read_array, write_array
from shared.learning import backbones
from shared.learning.pretrained import digest_of
from shared.modalities import InputKind, Inputs, Modality
from shared.models.encoder import Encoder, EncoderRecord
from shared.progress import track
from shared.provenance import file_code_digest

DEFAULT_ENCODERS: dict[InputKind, tuple[str, ...]] = {
    "image": ("facebook/dinov2-small", "timm/resnet18.a1_in1k"),
    "text": ("sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2"),
    "table": (),
}
ENCODERS = "encoders"
"""The name of a cache's folder."""
_ROWS_A_STEP = 512


def weights_digest(name: str) -> str:
    """Downloads it if need be. Going on without it would understate what a thief can do."""
    try:
        return digest_of(name)
    except InputError as error:
        raise InputError(
            f"The attacker's encoder cannot be had. {error} Set `encoders` under [attack], or in "
            "--config, to folders that hold models, or to [] for a weaker attacker without any."
        ) from None


class EncoderCache:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def encoder(self, name: str, spec: Modality) -> Encoder:
        folder = self._folder_of(name, spec)
        with _locked(folder):
            if not EncoderRecord.exists(folder):
                with track(f"Loading {Path(name).name}"[:30], 1) as advance:
                    backbones.load_backbone(name, spec).export(folder)
                    advance(1)
        return Encoder(folder, torch.get_num_threads())

    def remembering(self, name: str, spec: Modality, *row_sets: Inputs) -> Encoder:
        """The encoder, holding the vectors of these rows."""
        encoder = self.encoder(name, spec)
        for inputs in row_sets:
            key = content_key(encoder.digest, spec.fingerprints(inputs))
            with _locked(file := encoder.folder / "vectors" / f"{key}.npy"):
                if not file.exists():
                    write_array(file, _encoded(encoder, spec, inputs))
            encoder.remember(spec, inputs, read_array(file))
        return encoder

    def lend(self, name: str, spec: Modality, other: EncoderCache) -> None:
        """Give `other` this encoder, with all of its vectors."""
        encoder, folder = self.encoder(name, spec), other._folder_of(name, spec)
        for file in encoder.folder.glob("vectors/*.npy"):
            link_file(file, folder / "vectors" / file.name)
        encoder.save(folder)

    def _folder_of(self, name: str, spec: Modality) -> Path:
        shape = repr(getattr(spec, "shape", None))
        return self.folder / content_key(weights_digest(name), shape, file_code_digest(backbones))


def _locked(path: Path) -> FileLock:
    path.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(path.with_suffix(".lock"))


def _encoded(encoder: Encoder, spec: Modality, inputs: Inputs) -> Inputs:
    parts = []
    with track(f"Encoding: {encoder.record.name}"[:30], len(inputs)) as advance:
        for start in range(0, len(inputs), _ROWS_A_STEP):
            parts.append(encoder.encode(spec, inputs[start : start + _ROWS_A_STEP]))
            advance(len(parts[-1]))
    return np.concatenate(parts)
