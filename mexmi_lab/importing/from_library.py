"""Reads a model from XGBoost's, LightGBM's, CatBoost's or skops' own file."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from mexmi_lab.importing.model_columns import ModelColumn, match_columns
from mexmi_lab.importing.options import ImportOptions
from shared.datasets import Rows
from shared.datasets.labels import read_labels
from shared.errors import InputError
from shared.files import write_bytes
from shared.modalities import TextSpec
from shared.modalities.task import Task
from shared.models.bundle import BundleRecord
from shared.models.runtimes.libraries import (
    CatBoost,
    FrameColumn,
    LibraryModel,
    LightGbm,
    Skops,
    XGBoost,
    level_text,
    library,
)


@dataclass(frozen=True)
class _Signature:
    columns: list[ModelColumn]
    """Empty for a model of texts."""
    classes: tuple[str, ...] | int
    """Their names, or else their number."""
    levels: dict[int, list[Any]] = field(default_factory=dict)
    """Of the columns that are pandas categories."""


def library_of(path: Path) -> type[LibraryModel] | None:
    """By its content, since these files are given any name."""
    with path.open("rb") as file:
        start = file.read(1 << 12)
    if start.startswith((b"tree\n", b"tree\r\n")):
        return LightGbm
    if start.startswith(b"CBM1") or re.match(rb'\s*{\s*"(ctr_data|features_info)"', start):
        return CatBoost
    if start.lstrip().startswith(b"{") and b"learner" in start:
        return XGBoost
    return Skops if path.suffix == ".skops" else None


def from_library(
    kind: type[LibraryModel], path: Path, folder: Path, stated: ImportOptions, rows: Rows | None
) -> BundleRecord:
    content = path.read_bytes()
    try:
        if kind is CatBoost and not content.startswith(b"CBM1"):
            library("catboost").CatBoost().load_model(path, "json").save_model(folder / kind.file)
            content = (folder / kind.file).read_bytes()
        signature = _SIGNATURES[kind](kind.read(content))
    except InputError:
        raise
    except Exception as error:  # Each library has errors of its own.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"{path} is not a usable {kind.__name__} model: {cause}") from None
    classes, columns = _classes(signature.classes, stated, rows), {}
    task = Task(classes=classes, inputs=TextSpec())
    if signature.columns:
        spec, matched = match_columns(signature.columns, rows, stated.reading)
        task = task.replace(inputs=spec)
        for at, (name, column) in enumerate(matched.items()):
            levels = signature.levels.get(at)
            columns[name] = FrameColumn(name=column.name, dtype=column.dtype, levels=levels)
    write_bytes(folder / kind.file, content)
    return BundleRecord.seal(folder, task, kind(columns=columns))  # type: ignore[arg-type,call-arg]


def _classes(
    own: tuple[str, ...] | int, stated: ImportOptions, rows: Rows | None
) -> tuple[str, ...]:
    """Unnamed classes are the data's, in the order that scikit-learn's encoder numbers them."""
    count, names = (own, None) if isinstance(own, int) else (len(own), own)
    if not (names or stated.classes) and rows:
        names = read_labels([rows], stated.reading, None)[0]
        try:
            names = tuple(sorted(names, key=float))
        except ValueError:
            names = tuple(sorted(names))
    if len(classes := stated.classes_or(names)) != count:
        raise InputError(
            f"The model has {count} classes, not {len(classes)}; "
            "list them in its order with --classes."
        )
    return classes


def _columns(
    names: list[str] | None, count: int, levels: dict[int, list[Any]]
) -> list[ModelColumn]:
    return [
        ModelColumn(names[at] if names else None, "object", tuple(map(level_text, levels[at])))
        if at in levels
        else ModelColumn(names[at] if names else None, "float64")
        for at in range(count)
    ]


def _refuse_unless(objective: str, *allowed: str) -> None:
    if not objective.startswith(allowed):
        raise InputError(
            f"The model's objective is {objective}, which gives no class probabilities."
        )


def _xgboost(booster: Any) -> _Signature:
    learner = json.loads(booster.save_config())["learner"]
    _refuse_unless(learner["objective"]["name"], "binary:logi", "multi:", "reg:logistic")
    levels, categorical = {}, [at for at, t in enumerate(booster.feature_types or ()) if t == "c"]
    if categorical:
        stored = booster.get_categories(export_to_arrow=True)
        if stored.empty():
            raise InputError(
                "The model has categorical columns but not their categories; train and save it "
                "from a data frame with XGBoost 3.1 or later."
            )
        levels = {at: stored.to_arrow()[at][1].to_pylist() for at in categorical}
    columns = _columns(booster.feature_names, booster.num_features(), levels)
    return _Signature(columns, max(int(learner["learner_model_param"]["num_class"]), 2), levels)


def _lightgbm(booster: Any) -> _Signature:
    described = booster.dump_model(1)
    _refuse_unless(described.get("objective", "custom"), "binary", "multiclass", "cross_entropy")
    names, stored = booster.feature_name(), booster.pandas_categorical or []
    categorical = sorted(booster.params.get("categorical_feature") or ())
    if stored and len(stored) != len(categorical):
        raise InputError(
            "The model does not show which of its columns were pandas categories; pass it as a "
            "function from Python."
        )
    levels = dict(zip(categorical, stored, strict=False))
    columns = _columns(None if names[0] == "Column_0" else names, len(names), levels)
    for at in () if stored else categorical:
        columns[at] = ModelColumn(columns[at].name, "float64", ())
    return _Signature(columns, max(described["num_class"], 2), levels)


def _catboost(model: Any) -> _Signature:
    _refuse_unless(model.get_all_params()["loss_function"], "Logloss", "CrossEntropy", "MultiClass")
    names, categorical = model.feature_names_, model.get_cat_feature_indices()
    columns = _columns(
        None if names[0] == "0" else names, len(names), {at: [] for at in categorical}
    )
    return _Signature(columns, tuple(map(level_text, model.classes_)) or 2)


def _skops(model: Any) -> _Signature:
    if not hasattr(model, "predict_proba"):
        raise InputError(f"{type(model).__name__} has no predict_proba, and so no probabilities.")
    classes = tuple(map(level_text, model.classes_))
    if not hasattr(model, "n_features_in_"):
        return _Signature([], classes)
    names = list(getattr(model, "feature_names_in_", [None] * model.n_features_in_))
    keys = [at if name is None else name for at, name in enumerate(names)]
    encoded, columns = dict(_encoded(model, keys)), []
    for name, key in zip(names, keys, strict=True):
        if key not in encoded:
            columns.append(ModelColumn(name, None))
        else:
            known = [level for level in encoded[key] if level is not None and level == level]
            dtype = "object" if any(isinstance(level, str) for level in known) else "float64"
            columns.append(ModelColumn(name, dtype, tuple(map(level_text, known))))
    return _Signature(columns, classes)


def _encoded(step: Any, columns: list[Any]) -> Iterator[tuple[Any, Any]]:
    """Each column that reaches one of scikit-learn's encoders, with its categories."""
    if hasattr(step, "categories_"):
        yield from zip(columns, step.categories_, strict=False)
    for _, inner, chosen in getattr(step, "transformers_", ()):
        if isinstance(chosen, list | np.ndarray) and len(chosen):
            is_named = isinstance(chosen[0], str)
            yield from _encoded(
                inner, list(chosen if is_named else np.array(columns, object)[chosen])
            )
    for _, inner in getattr(step, "steps", ()):
        yield from _encoded(inner, columns)
        if not type(inner).__name__.endswith("Imputer"):
            return  # Later steps see other columns.
    if inner := getattr(step, "best_estimator_", None) or getattr(step, "_preprocessor", None):
        yield from _encoded(inner, columns)


_SIGNATURES = {XGBoost: _xgboost, LightGbm: _lightgbm, CatBoost: _catboost, Skops: _skops}
