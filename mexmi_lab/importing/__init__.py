"""Make a bundle of someone else's model. Nothing about it is guessed."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from mexmi_lab.importing.batch_dependence import has_independent_rows
from mexmi_lab.importing.from_onnx import from_onnx
from mexmi_lab.importing.options import ImportOptions
from mexmi_lab.preparation import preflight
from shared.config import parse
from shared.datasets import Rows, as_source, read_rows, to_dataset
from shared.datasets.labels import read_labels
from shared.errors import InputError
from shared.learning.hardware import describe
from shared.modalities import Inputs
from shared.models.bundle import Bundle, BundleRecord, copy_bundle
from shared.models.runtimes import ImportedOnnx
from shared.randomness import stream

_PICKLES = {".pkl", ".pickle", ".joblib", ".pt", ".pth", ".ckpt", ".bin", ".sav", ".h5", ".keras"}
_HOW_TO_EXPORT = """{} could run code when loaded, so it is not read. Export it to ONNX:
  PyTorch:       torch.onnx.export(model.eval(), (example,), "model.onnx", external_data=False)
  Keras:         model.export("model.onnx", format="onnx")
  scikit-learn:  onnx.save(skl2onnx.to_onnx(model, rows[:1].astype("float32")), "model.onnx")"""


@dataclass(frozen=True)
class ImportResult:
    record: BundleRecord
    accuracy: float | None
    """On the preflight's rows. None if no data was given."""

    @property
    def rows_run_alone(self) -> bool:
        """Whether batches are given up, because they could change a row's scores."""
        runtime = self.record.runtime
        assert isinstance(runtime, ImportedOnnx)
        return runtime.batch != 1 and not runtime.independent_rows


def import_model(
    model: str | Path, out: str | Path, *, data: str | Path | None = None, **stated: object
) -> ImportResult:
    """`model` is an ONNX file, or a timm or Hugging Face name or folder.

    `stated` takes the options of `mexmi import`. With labelled `data`, a preflight is run.
    """
    path, out = Path(model), Path(out)
    options = parse(ImportOptions, stated, "The options")
    if path.suffix.lower() in _PICKLES:
        raise InputError(_HOW_TO_EXPORT.format(path))
    if out.exists() and any(out.iterdir()):
        raise InputError(f"{out} is not empty; use another --out.")
    rows = read_rows(as_source(data), None, options.reading)[-1] if data else None
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if path.suffix.lower() == ".onnx" or path.is_file():
            record = from_onnx(path, folder, options, rows)
        else:
            from mexmi_lab.importing.from_hub import from_hub

            record = from_hub(str(model), folder, options)
        bundle = Bundle(folder, describe().threads)
        accuracy, sample = _check(bundle, rows, options)
        if has_independent_rows(bundle, sample):
            record = record.replace(runtime=record.runtime.replace(independent_rows=True))
            record.write(folder)
        copy_bundle(folder, out)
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
    sample = rows.take(preflight.in_checking_order(labels)[: preflight.ROWS])
    dataset = to_dataset([sample], options.reading, task.inputs, task.classes)
    return preflight.check_model(model, dataset.inputs, dataset.labels), dataset.inputs
