"""A frozen public model that turns inputs into vectors. It runs on ONNX Runtime, without torch."""

from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from PIL import Image
from pydantic import Field, PositiveInt

from shared.config import StrictModel
from shared.errors import InputError
from shared.files import Record, content_key, file_digest, link_file
from shared.modalities import Inputs, Modality
from shared.models.onnx_session import open_session
from shared.models.tokenizer import load_tokenizer
from shared.protocols.answers import Floats
from shared.protocols.io_spec import PixelForm

ENCODER_FILE = "encoder.onnx"
_IMAGES_AT_ONCE = 8
_TOKENS_AT_ONCE = 512


class Pixels(StrictModel):
    kind: Literal["pixels"] = "pixels"
    side: PositiveInt
    form: PixelForm

    def of(self, images: Inputs) -> Floats:
        coloured = np.broadcast_to(images, (*images.shape[:3], 3))
        size, method = (self.side, self.side), Image.Resampling.BICUBIC
        return self.form.of(np.array([Image.fromarray(i).resize(size, method) for i in coloured]))


class Tokens(StrictModel):
    kind: Literal["tokens"] = "tokens"
    max_length: PositiveInt


class EncoderRecord(Record):
    filename: ClassVar[str] = "encoder.json"
    describes: ClassVar[str] = "an encoder"

    name: str
    reads: Annotated[Pixels | Tokens, Field(discriminator="kind")]
    digests: dict[Literal["encoder.onnx", "tokenizer.json"], str]


class Encoder:
    """Rows given to `remember` are never encoded again in this process, by any copy of it."""

    _remembered: ClassVar[dict[str, dict[int, Floats]]] = {}

    def __init__(self, folder: Path, threads: int = 1) -> None:
        self.folder, self._threads = folder, threads
        self.record = EncoderRecord.read(folder)
        self.digest = content_key(self.record)
        if self.digest not in self._remembered:
            for name, digest in self.record.digests.items():
                if file_digest(folder / name) != digest:
                    raise InputError(f"{folder / name} is damaged or was replaced.")
        self._known = self._remembered.setdefault(self.digest, {})

    def __repr__(self) -> str:
        return f"Encoder({self.record.name!r}, {self.digest})"

    def encode(self, spec: Modality, inputs: Inputs) -> Floats:
        found: list[Any] = [self._known.get(name) for name in spec.fingerprints(inputs).tolist()]
        if new := [row for row, vector in enumerate(found) if vector is None]:
            for row, vector in zip(new, self._run(inputs[new]), strict=True):
                found[row] = vector
        return np.array(found, np.float32)

    def remember(self, spec: Modality, inputs: Inputs, vectors: Floats) -> None:
        self._known.update(zip(spec.fingerprints(inputs).tolist(), vectors, strict=True))

    def save(self, folder: Path) -> None:
        for name in self.record.digests:
            link_file(self.folder / name, folder / name)
        self.record.write(folder)

    def tokenize(self, texts: Inputs) -> list[list[int]]:
        return [self._tokenizer.encode(text).ids or [0] for text in texts]

    def _run(self, inputs: Inputs) -> list[Floats]:
        if isinstance(reads := self.record.reads, Pixels):
            batches = np.split(inputs, range(_IMAGES_AT_ONCE, len(inputs), _IMAGES_AT_ONCE))
            return [vector for images in batches for vector in self._vectors(reads.of(images))]
        # Texts of one length go together, so that none is padded.
        tokens = self.tokenize(inputs)
        found: dict[int, Floats] = {}
        lengths = np.array([len(each) for each in tokens])
        for length in np.unique(lengths):
            rows, size = np.flatnonzero(lengths == length), max(_TOKENS_AT_ONCE // int(length), 1)
            for part in np.split(rows, range(size, len(rows), size)):
                vectors = self._vectors(np.array([tokens[row] for row in part], np.int64))
                found.update(zip(part.tolist(), vectors, strict=True))
        return [found[row] for row in range(len(inputs))]

    def _vectors(self, batch: Inputs) -> Any:
        return self._session.run(None, {"inputs": batch})[0]

    @cached_property
    def _session(self) -> Any:
        return open_session((self.folder / ENCODER_FILE).read_bytes(), self._threads)

    @cached_property
    def _tokenizer(self) -> Any:
        assert isinstance(self.record.reads, Tokens)
        return load_tokenizer(self.folder, self.record.reads.max_length)
