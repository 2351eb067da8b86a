"""Someone else's ONNX model, with the steps before and after it that its owner stated."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveInt

from shared.config import StrictModel
from shared.errors import InputError
from shared.files import file_digest
from shared.modalities import Inputs, TableSpec
from shared.modalities.task import Task
from shared.models.onnx_session import open_session
from shared.models.runtimes.base import BaseRuntime, Predict, in_chunks
from shared.models.tokenizer import TOKENIZER_FILE, load_tokenizer
from shared.protocols.answers import Floats
from shared.protocols.io_spec import DType, Outputs, PixelForm
from shared.protocols.scores import as_probabilities

Feed = Callable[[Inputs], dict[str, NDArray[Any]]]


class PixelFeed(PixelForm):
    kind: Literal["pixels"] = "pixels"
    name: str

    def feed(self, folder: Path, task: Task) -> Feed:
        return lambda images: {self.name: self.of(images)}


class TokenFeed(StrictModel):
    kind: Literal["tokens"] = "tokens"
    names: tuple[Literal["input_ids", "attention_mask", "token_type_ids"], ...]
    max_length: PositiveInt
    tokenizer_digest: str

    def feed(self, folder: Path, task: Task) -> Feed:
        if file_digest(folder / TOKENIZER_FILE) != self.tokenizer_digest:
            raise InputError(f"{folder / TOKENIZER_FILE} is damaged or was replaced.")
        tokenizer = load_tokenizer(folder, self.max_length)
        fields = {"input_ids": "ids", "token_type_ids": "type_ids"}

        def feed(texts: Inputs) -> dict[str, NDArray[Any]]:
            (encoded,) = map(tokenizer.encode, texts)
            return {n: np.array([getattr(encoded, fields.get(n, n))], np.int64) for n in self.names}

        return feed


class StringFeed(StrictModel):
    """Whole texts, for a pipeline that splits them into words itself."""

    kind: Literal["strings"] = "strings"
    name: str
    flat: bool

    def feed(self, folder: Path, task: Task) -> Feed:
        return lambda texts: {self.name: texts if self.flat else texts[:, None]}


class MatrixFeed(StrictModel):
    """All of a table's columns as one tensor of numbers."""

    kind: Literal["matrix"] = "matrix"
    name: str
    dtype: DType

    def feed(self, folder: Path, task: Task) -> Feed:
        return lambda rows: {self.name: rows.astype(self.dtype)}


class ColumnFeed(StrictModel):
    """A tensor for each column. `missing` is what stands for no category."""

    kind: Literal["columns"] = "columns"
    inputs: dict[str, str]
    """The model's name for each column."""
    dtypes: dict[str, DType]
    missing: dict[str, str]
    flat: bool = False

    def feed(self, folder: Path, task: Task) -> Feed:
        spec = task.inputs
        assert isinstance(spec, TableSpec)

        def feed(rows: Inputs) -> dict[str, NDArray[Any]]:
            records = [spec.to_record(row) for row in rows]
            tensors = {}
            for name, dtype in self.dtypes.items():
                missing = self.missing.get(name, "") if dtype == "object" else np.nan
                cells = [missing if record[name] is None else record[name] for record in records]
                tensors[self.inputs[name]] = np.array(cells, dtype).reshape(
                    -1 if self.flat else (-1, 1)
                )
            return tensors

        return feed


class ImportedOnnx(BaseRuntime):
    kind: Literal["imported"] = "imported"
    inputs: Annotated[
        PixelFeed | TokenFeed | StringFeed | MatrixFeed | ColumnFeed, Field(discriminator="kind")
    ]
    batch: PositiveInt | None = None
    """The rows that the model must be given at once, if it is fixed."""
    output: str
    gives: Outputs
    independent_rows: bool = Field(False, exclude_if=lambda proven: not proven)
    """Whether the import found that a row's scores ignore its batch. If not, each runs alone."""

    def load(self, folder: Path, task: Task, threads: int) -> Predict:
        session = open_session((folder / self.file).read_bytes(), threads)
        feed = self.inputs.feed(folder, task)

        def run(inputs: Inputs) -> NDArray[Any]:
            filled = inputs[np.arange(self.batch) % len(inputs)] if self.batch else inputs
            (values,) = session.run([self.output], feed(filled))
            if isinstance(values, list):  # skl2onnx gives a dictionary for each row.
                values = [[row[key] for key in sorted(row)] for row in values]
            return np.asarray(values, np.float32).reshape(len(filled), -1)[: len(inputs)]

        def predict(inputs: Inputs) -> Floats:
            size = (self.batch or len(inputs)) if self.independent_rows else 1
            return as_probabilities(in_chunks(run, inputs, size), self.gives)

        return predict
