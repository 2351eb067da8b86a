"""Someone else's ONNX model, with the steps before and after it that its owner stated."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveInt

from shared.config import StrictModel, is_unset
from shared.errors import InputError
from shared.files import file_digest
from shared.modalities import Inputs, TableSpec
from shared.modalities.task import Task
from shared.models.onnx_session import open_session
from shared.models.runtimes.base import BaseRuntime, Cells, Predict, PredictCells, in_chunks, typed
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
    dtype: DType = Field("int64", exclude_if=lambda dtype: dtype == "int64")
    padding_id: int | None = Field(None, exclude_if=is_unset)
    """For a model that takes exactly `max_length` tokens."""

    def feed(self, folder: Path, task: Task) -> Feed:
        if file_digest(folder / TOKENIZER_FILE) != self.tokenizer_digest:
            raise InputError(f"{folder / TOKENIZER_FILE} is damaged or was replaced.")
        tokenizer = load_tokenizer(folder, self.max_length)
        if self.padding_id is not None:
            tokenizer.enable_padding(length=self.max_length, pad_id=self.padding_id)
        fields = {"input_ids": "ids", "token_type_ids": "type_ids"}

        def feed(texts: Inputs) -> dict[str, NDArray[Any]]:
            (encoded,) = map(tokenizer.encode, texts)
            return {
                n: np.array([getattr(encoded, fields.get(n, n))], self.dtype) for n in self.names
            }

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
        spec = task.inputs
        assert isinstance(spec, TableSpec)
        if self.dtype == "float32" and all(column.kind == "number" for column in spec.columns):
            return lambda rows: {self.name: rows}
        return lambda rows: self.tensors(spec.cells(rows))

    def tensors(self, cells: Cells) -> dict[str, NDArray[Any]]:
        columns = [typed(values, name, self.dtype) for name, values in cells.items()]
        return {self.name: np.column_stack(columns)}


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

        return lambda rows: self.tensors(spec.cells(rows))

    def tensors(self, cells: Cells) -> dict[str, NDArray[Any]]:
        shape = (-1,) if self.flat else (-1, 1)
        columns = {
            n: typed(cells[n], n, t, self.missing.get(n, "")) for n, t in self.dtypes.items()
        }
        return {self.inputs[name]: values.reshape(shape) for name, values in columns.items()}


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
        scores, feed = self._scorer(folder, threads), self.inputs.feed(folder, task)

        def run(inputs: Inputs) -> Floats:
            filled = inputs[np.arange(self.batch) % len(inputs)] if self.batch else inputs
            return scores(feed(filled), len(filled))[: len(inputs)]

        def predict(inputs: Inputs) -> Floats:
            return in_chunks(
                run, inputs, (self.batch or len(inputs)) if self.independent_rows else 1
            )

        return predict

    def on_cells(self, folder: Path, task: Task, threads: int) -> PredictCells:
        """It takes one row."""
        scores, feed, rows = self._scorer(folder, threads), self.inputs, self.batch or 1
        assert isinstance(feed, MatrixFeed | ColumnFeed)
        return lambda cells: scores(
            feed.tensors({n: v.repeat(rows) for n, v in cells.items()}), rows
        )[:1]

    def _scorer(
        self, folder: Path, threads: int
    ) -> Callable[[dict[str, NDArray[Any]], int], Floats]:
        session = open_session((folder / self.file).read_bytes(), threads)

        def scores(tensors: dict[str, NDArray[Any]], rows: int) -> Floats:
            (values,) = session.run([self.output], tensors)
            if isinstance(values, list):  # skl2onnx gives a dictionary for each row.
                values = [[row[key] for key in sorted(row)] for row in values]
            return as_probabilities(np.asarray(values, np.float32).reshape(rows, -1), self.gives)

        return scores
