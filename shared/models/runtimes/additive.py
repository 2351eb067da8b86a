"""A sum of kernel machines and trees, which is what a portfolio's quick learners make."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
import safetensors.numpy
from scipy import special

from shared.config import StrictModel
from shared.errors import InputError
from shared.files import write_bytes
from shared.modalities import Inputs
from shared.modalities.task import Task
from shared.models.encoder import Encoder
from shared.models.feature_maps import FeatureKind
from shared.models.runtimes.base import BaseRuntime, Predict
from shared.models.terms import Arrays, KernelTerm, Term, TreeTerm
from shared.protocols.answers import Floats


class TermRecord(StrictModel):
    kind: FeatureKind | Literal["trees"]
    encoder_digest: str | None = None


class Additive(BaseRuntime):
    kind: Literal["additive"] = "additive"
    terms: tuple[TermRecord, ...]

    file: ClassVar[str] = "model.safetensors"
    chunk_rows: ClassVar[int] = 1024

    @classmethod
    def write(cls, terms: Sequence[Term], folder: Path) -> Additive:
        records, encoders = [], {}
        arrays: Arrays = {}
        for number, term in enumerate(terms):
            arrays |= {f"{number}.{n}": np.ascontiguousarray(a) for n, a in term.arrays().items()}
            if isinstance(term, TreeTerm):
                records.append(TermRecord(kind="trees"))
                continue
            if encoder := term.features.encoder:
                encoders[encoder.digest] = encoder
            digest = encoder.digest if encoder else None
            records.append(TermRecord(kind=term.features.kind, encoder_digest=digest))
        write_bytes(folder / cls.file, safetensors.numpy.save(arrays))
        runtime = cls(terms=tuple(records))
        for digest, name in runtime._encoder_folders().items():
            encoders[digest].save(folder / name)
        return runtime

    def copy_extras(self, source: Path, folder: Path) -> None:
        for name in self._encoder_folders().values():
            Encoder(source / name).save(folder / name)

    def load(self, folder: Path, task: Task, threads: int) -> Predict:
        stored = safetensors.numpy.load_file(folder / self.file)
        encoders: dict[str | None, Encoder] = {}
        for digest, name in self._encoder_folders().items():
            encoders[digest] = Encoder(folder / name, threads)
            if encoders[digest].digest != digest:
                raise InputError(f"{folder / name} was replaced.")
        terms: list[Term] = []
        for number, record in enumerate(self.terms):
            own = f"{number}."
            arrays = {n.removeprefix(own): a for n, a in stored.items() if n.startswith(own)}
            if record.kind == "trees":
                terms.append(TreeTerm(spec=task.inputs, **arrays))
            else:
                encoder = encoders.get(record.encoder_digest)
                terms.append(KernelTerm.of(arrays, record.kind, task.inputs, encoder))
        return lambda inputs: probabilities_of(terms, inputs)

    def _encoder_folders(self) -> dict[str, str]:
        """By digest. Each is named after the first term that reads it."""
        names: dict[str, str] = {}
        for number, record in enumerate(self.terms):
            if record.encoder_digest:
                names.setdefault(record.encoder_digest, f"encoder-{number}")
        return names


def probabilities_of(terms: Sequence[Term], inputs: Inputs) -> Floats:
    """An encoder runs once, however many terms read it."""
    logits, encoded = [], {}
    for term in terms:
        if isinstance(term, KernelTerm) and (encoder := term.features.encoder):
            if encoder.digest not in encoded:
                encoded[encoder.digest] = encoder.encode(term.features.spec, inputs)
            logits.append(term.logits_at(term.features.scaled(encoded[encoder.digest])))
        else:
            logits.append(term.logits(inputs))
    return np.asarray(special.softmax(sum(logits), axis=1), np.float32)
