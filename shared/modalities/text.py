"""Text: one `str` a row."""

import re
import zlib
from itertools import islice
from typing import Any, ClassVar, Literal

import numpy as np
import orjson
from numpy.typing import NDArray
from pydantic import Field

from shared.errors import InputError, LimitError
from shared.modalities.base import Features, Inputs, Modality, only_tensor
from shared.protocols.tensors import Tensors

MAX_CHARACTERS = 100_000
_WORD = re.compile(r"\w+")
_FEATURES = 1024


class TextSpec(Modality):
    """Words are hashed, so there is no vocabulary to give the training texts away."""

    kind: Literal["text"] = "text"
    words: int = Field(64, ge=8, le=4096)
    """How many of a text's first words a network reads."""
    buckets: int = Field(1 << 15, ge=2, le=1 << 22)

    default_network: ClassVar[str] = "dpcnn"
    fast_epochs: ClassVar[int] = 8
    paper_learning_rate: ClassVar[float] = 0.01

    def tensor_metadata(self) -> dict[str, Any]:
        return {"name": "text", "datatype": "BYTES", "shape": [-1]}

    def from_tensors(self, tensors: Tensors) -> Inputs:
        texts = only_tensor(tensors)
        if texts.dtype != object or texts.shape[1:] not in ((), (1,)):
            raise InputError("Texts must be one BYTES tensor of shape [n] or [n, 1].")
        return _checked(texts.ravel().tolist())

    def from_records(self, records: list[dict[str, Any]]) -> Inputs:
        return _checked([record.get("text") for record in records])

    def to_record(self, row: Any) -> dict[str, Any]:
        return {"text": row}

    def pack(self, inputs: Inputs) -> NDArray[Any]:
        return np.frombuffer(b"".join(orjson.dumps(text) + b"\n" for text in inputs), np.uint8)

    def unpack(self, packed: bytes | NDArray[Any]) -> Inputs:
        return np.array([orjson.loads(line) for line in bytes(packed).splitlines()], object)

    def encode(self, inputs: Inputs) -> NDArray[Any]:
        """Bucket numbers from 1, padded with 0."""
        hashes = np.full((len(inputs), self.words), -1, np.int64)
        for row, text in enumerate(inputs):
            words = islice(_WORD.finditer(text.lower()), self.words)
            found = [zlib.crc32(word[0].encode()) for word in words]
            hashes[row, : len(found)] = found
        return np.where(hashes < 0, 0, hashes % (self.buckets - 1) + 1)

    def features(self, inputs: Inputs) -> Features:
        """Word counts, scaled to one length."""
        tokens = self.encode(inputs)
        counts = np.zeros((len(inputs), _FEATURES))
        np.add.at(counts, (np.arange(len(inputs))[:, None], tokens % _FEATURES), tokens > 0)
        lengths = np.linalg.norm(counts, axis=1, keepdims=True)
        scaled: Features = np.rint(255 * counts / np.maximum(lengths, 1)).astype(np.uint8)
        return scaled

    def noise(self, count: int, rng: np.random.Generator) -> Inputs:
        letters = rng.integers(ord("a"), ord("z") + 1, (count, self.words // 2, 7), dtype=np.uint8)
        letters[..., -1] = ord(" ")
        return np.array([row.tobytes().decode().strip() for row in letters], object)

    def extremes(self) -> Inputs:
        return np.array(["", "word " * 1000], object)


def _checked(texts: list[Any]) -> Inputs:
    for row, text in enumerate(texts):
        if not isinstance(text, str):
            raise InputError(f"Row {row} has no 'text' string.")
        if len(text) > MAX_CHARACTERS:
            raise LimitError(f"Row {row} is over the limit of {MAX_CHARACTERS:,} characters.")
    return np.array(texts, object)
