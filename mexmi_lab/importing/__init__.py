"""Make a bundle of someone else's model. Nothing about it is guessed."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from mexmi_lab.importing.batch_dependence import has_independent_rows
from mexmi_lab.importing.from_library import from_library, library_of
from mexmi_lab.importing.from_onnx import from_onnx, onnx_file_in
from mexmi_lab.importing.options import ImportNotes, ImportOptions
from mexmi_lab.importing.proof import prove
from mexmi_lab.preparation import preflight
from shared.datasets import Rows, as_source, read_rows, tables, to_dataset
from shared.datasets.labels import read_labels
from shared.errors import InputError
from shared.learning.hardware import describe
from shared.modalities import Inputs, TableSpec
from shared.models.bundle import Bundle, BundleRecord, copy_bundle
from shared.models.runtimes import ImportedOnnx
from shared.randomness import stream

_REMEMBERED = {"label", "text", "columns", "decimal", "encoding"}
"""The rest is in the bundle itself."""
_PICKLES = {".pkl", ".pickle", ".joblib", ".pt", ".pth", ".ckpt", ".bin", ".sav", ".h5", ".keras"}
_HOW_TO_EXPORT = """{} could run code when loaded, so it is not read. Export it:
  PyTorch:       torch.onnx.export(model.eval(), (example,), "model.onnx", external_data=False)
  Keras:         model.export("model.onnx", format="onnx")
  scikit-learn:  skops.io.dump(model, "model.skops"), or with skl2onnx.to_onnx
  XGBoost, LightGBM or CatBoost:  the booster's own save_model"""


@dataclass(frozen=True)
class ImportResult:
    record: BundleRecord
    accuracy: float | None
    """On the preflight's rows. None if no data was given."""

    @property
    def rows_run_alone(self) -> bool:
        """Whether batches are given up, because they could change a row's scores."""
        runtime = self.record.runtime
        return (
            isinstance(runtime, ImportedOnnx)
            and runtime.batch != 1
            and not runtime.independent_rows
        )


def import_model(
    model: str | Path, out: str | Path, *, data: str | Path | None = None, **stated: object
) -> ImportResult:
    """`model` is a model's file, or a timm or Hugging Face name or folder.

    `stated` takes the options of `mexmi import`. With labelled `data`, a preflight is run.
    """
    path, out, options = Path(model), Path(out), ImportOptions.of(stated)
    kind = library_of(path) if path.is_file() else None
    if path.suffix.lower() in _PICKLES and kind is None:
        raise InputError(_HOW_TO_EXPORT.format(path))
    if out.exists() and any(out.iterdir()):
        raise InputError(f"{out} is not empty; use another --out.")
    rows = read_rows(as_source(data), None, options.reading)[-1] if data else None
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if kind:
            record = from_library(kind, path, folder, options, rows)
        elif path.suffix.lower() == ".onnx" or path.is_file():
            record = from_onnx(path, folder, options, rows)
        elif (exported := onnx_file_in(path)) and not any(path.glob("*.safetensors")):
            record = from_onnx(exported, folder, options, rows)
        else:
            from mexmi_lab.importing.from_hub import from_hub

            record = from_hub(str(model), folder, options)
        return checked_into(out, record, folder, rows, options)


def checked_into(
    out: Path, record: BundleRecord, folder: Path, rows: Rows | None, options: ImportOptions
) -> ImportResult:
    """Prove the bundle in `folder`, and only then copy it."""
    if rows and record.task.inputs.kind == "table":
        record = prove(record, folder, rows, options.reading)
    bundle = Bundle(folder, describe().threads)
    accuracy, sample = _check(bundle, rows, options)
    if isinstance(record.runtime, ImportedOnnx) and has_independent_rows(bundle, sample):
        record = record.replace(runtime=record.runtime.replace(independent_rows=True))
        record.write(folder)
    copy_bundle(folder, out)
    ImportNotes(
        reading=options.reading.model_dump(mode="json", include=_REMEMBERED, exclude_defaults=True)
    ).write(out)
    return ImportResult(record, accuracy)


def _check(
    model: Bundle, rows: Rows | None, options: ImportOptions
) -> tuple[float | None, Inputs | None]:
    """Run the preflight. Return the accuracy and the inputs that it was measured on."""
    rng, task = stream(0, "preflight"), model.task
    if rows is None or not options.preflight:
        preflight.probe(model, task.inputs.noise(3, rng))
        return None, None
    _, labels = read_labels([rows], options.reading, task.classes)
    chosen = preflight.in_checking_order(labels)[: preflight.ROWS]
    if isinstance(task.inputs, TableSpec):
        # All of a column may be needed to tell its decimal mark.
        inputs = tables.read(rows, task.inputs, options.reading)[chosen]
    else:
        inputs = to_dataset([rows.take(chosen)], options.reading, task.inputs, task.classes).inputs
    return preflight.check_model(model, inputs, labels[chosen]), inputs
