"""Someone else's model in its own library's file, run by that library."""

import importlib
from abc import abstractmethod
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np

from shared.config import StrictModel
from shared.errors import InputError
from shared.modalities import TableSpec
from shared.modalities.task import Task
from shared.models.runtimes.base import BaseRuntime, Cells, Predict, PredictCells, typed
from shared.models.skops_files import load_skops
from shared.protocols.answers import Floats
from shared.protocols.io_spec import DType
from shared.protocols.scores import as_probabilities
from shared.spelling import label_text


class FrameColumn(StrictModel):
    name: str | None
    """As the model knows it. None for a model that was fitted on an array."""
    dtype: DType
    levels: tuple[str | int | float, ...] | None = None
    """For a pandas category, in the model's order."""


def frame_of(columns: dict[str, FrameColumn], cells: Cells, missing: object = np.nan) -> Any:
    import pandas as pd

    found: dict[str, Any] = {}
    for name, column in columns.items():
        if column.levels is None:
            values = typed(cells[name], name, column.dtype, missing)
            found[column.name or name] = pd.Series(values, dtype=values.dtype)
        else:
            code_of = {level_text(level): code for code, level in enumerate(column.levels)}
            codes = [code_of.get(text, -1) for text in cells[name]]
            found[column.name or name] = pd.Categorical.from_codes(codes, list(column.levels))
    frame = pd.DataFrame(found)
    return frame if any(column.name for column in columns.values()) else frame.to_numpy()


def level_text(level: object) -> str:
    return level if isinstance(level, str) else label_text(level)


def library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise InputError(
            f"This model needs {name}: install MExMI Lab with its extra [trees]."
        ) from None


class LibraryModel(BaseRuntime):
    columns: dict[str, FrameColumn]
    """By the data's names, in the model's order. Empty for a model of texts."""

    file: ClassVar[str] = "model.bin"
    chunk_rows: ClassVar[int] = 4096
    missing_text: ClassVar[object] = np.nan

    @staticmethod
    @abstractmethod
    def read(content: bytes) -> Any: ...

    @abstractmethod
    def scores(self, model: Any, rows: Any, threads: int) -> Any: ...

    def load(self, folder: Path, task: Task, threads: int) -> Predict:
        if isinstance(spec := task.inputs, TableSpec):
            run = self.on_cells(folder, task, threads)
            return lambda rows: run(spec.cells(rows))
        model = self.read((folder / self.file).read_bytes())
        return lambda texts: self._probabilities(model, list(texts), threads)

    def on_cells(self, folder: Path, task: Task, threads: int) -> PredictCells:
        model = self.read((folder / self.file).read_bytes())
        return lambda cells: self._probabilities(
            model, frame_of(self.columns, cells, self.missing_text), threads
        )

    def _probabilities(self, model: Any, rows: Any, threads: int) -> Floats:
        scores = np.asarray(self.scores(model, rows, threads), np.float32)
        return as_probabilities(scores.reshape(len(rows), -1), "probabilities")


class XGBoost(LibraryModel):
    kind: Literal["xgboost"] = "xgboost"

    @staticmethod
    def read(content: bytes) -> Any:
        return library("xgboost").Booster({"nthread": 1}, model_file=bytearray(content))

    def scores(self, model: Any, rows: Any, threads: int) -> Any:
        # As its classifier does, stop at the round that early stopping chose.
        rounds = int(model.attr("best_iteration") or -1) + 1
        margins = model.inplace_predict(rows, iteration_range=(0, rounds), predict_type="margin")
        return as_probabilities(np.asarray(margins).reshape(len(rows), -1), "logits")


class LightGbm(LibraryModel):
    kind: Literal["lightgbm"] = "lightgbm"

    @staticmethod
    def read(content: bytes) -> Any:
        text = content.decode().replace("\r\n", "\n")  # Its trees are found by their offsets.
        return library("lightgbm").Booster(model_str=text)

    def scores(self, model: Any, rows: Any, threads: int) -> Any:
        found = model.predict(rows, num_threads=threads)
        return found / found.sum(axis=1, keepdims=True) if found.ndim == 2 else found


class CatBoost(LibraryModel):
    kind: Literal["catboost"] = "catboost"

    missing_text: ClassVar[object] = "nan"
    """It takes no missing category, so its users fill them in, most often with this."""

    @staticmethod
    def read(content: bytes) -> Any:
        return library("catboost").CatBoost().load_model(blob=content)

    def scores(self, model: Any, rows: Any, threads: int) -> Any:
        return model.predict(rows, prediction_type="Probability", thread_count=threads)


class Skops(LibraryModel):
    kind: Literal["skops"] = "skops"

    @staticmethod
    def read(content: bytes) -> Any:
        import skops.io

        needed = skops.io.get_untrusted_types(data=content)
        if foreign := [name for name in needed if not _is_scikit_learns(name)]:
            raise InputError(
                f"The model holds {foreign[0]!r:.80}, which is no class of scikit-learn's and "
                "could run any code; export it to ONNX, or pass it as a function from Python."
            )
        return load_skops(content, needed)

    def scores(self, model: Any, rows: Any, threads: int) -> Any:
        return model.predict_proba(rows)


def _is_scikit_learns(name: str) -> bool:
    """Functions are refused, since a pipeline can be made to call any that it holds."""
    module, _, attribute = name.rpartition(".")
    if name != "numpy.dtype" and (module.partition(".")[0] != "sklearn" or "test" in module):
        return False
    found = getattr(importlib.import_module(module), attribute, None)
    return isinstance(found, type) and found.__module__.partition(".")[0] in ("sklearn", "numpy")
