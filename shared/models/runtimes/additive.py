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
        records = []
        arrays: Arrays = {}
        for number, term in enumerate(terms):
            arrays |= {f"{number}.{n}": np.ascontiguousarray(a) for n, a in term.arrays().items()}
            if isinstance(term, TreeTerm):
                records.append(TermRecord(kind="trees"))
                continue
            if encoder := term.features.encoder:
                encoder.save(_encoder_folder(folder, number))
            digest = encoder.digest if encoder else None
            records.append(TermRecord(kind=term.features.kind, encoder_digest=digest))
        write_bytes(folder / cls.file, safetensors.numpy.save(arrays))
        return cls(terms=tuple(records))

    def copy_extras(self, source: Path, folder: Path) -> None:
        for number, record in enumerate(self.terms):
            if record.encoder_digest:
                Encoder(_encoder_folder(source, number)).save(_encoder_folder(folder, number))

    def load(self, folder: Path, task: Task, threads: int) -> Predict:
        stored = safetensors.numpy.load_file(folder / self.file)
        terms: list[Term] = []
        for number, record in enumerate(self.terms):
            own = f"{number}."
            arrays = {n.removeprefix(own): a for n, a in stored.items() if n.startswith(own)}
            if record.kind == "trees":
                terms.append(TreeTerm(spec=task.inputs, **arrays))
                continue
            place = _encoder_folder(folder, number)
            encoder = Encoder(place, threads) if record.encoder_digest else None
            if encoder and encoder.digest != record.encoder_digest:
                raise InputError(f"{place} was replaced.")
            terms.append(KernelTerm.of(arrays, record.kind, task.inputs, encoder))
        return lambda inputs: probabilities_of(terms, inputs)


def probabilities_of(terms: Sequence[Term], inputs: Inputs) -> Floats:
    logits = sum(term.logits(inputs) for term in terms)
    return np.asarray(special.softmax(logits, axis=1), np.float32)


def _encoder_folder(folder: Path, number: int) -> Path:
    return folder / f"encoder-{number}"
