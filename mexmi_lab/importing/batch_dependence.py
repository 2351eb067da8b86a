"""Finds out whether a model's scores for one row depend on the other rows of its batch.

The server batches requests across keys, so such a model would let one client change another's
answers. Dynamic quantisation is the usual cause: it takes its scale from the whole batch.
"""

import numpy as np

from shared.modalities import Inputs
from shared.models.bundle import Bundle
from shared.models.runtimes import ImportedOnnx
from shared.randomness import stream

ROWS = 6
_MIXING_OPERATORS = (b"DynamicQuantize", b"QAttention")


def has_independent_rows(model: Bundle, sample: Inputs | None) -> bool:
    """`model` runs each row alone. In doubt the answer is no, which costs only speed."""
    runtime, spec = model.record.runtime, model.task.inputs
    assert isinstance(runtime, ImportedOnnx)
    graph = (model.folder / runtime.file).read_bytes()
    if runtime.batch == 1 or any(name in graph for name in _MIXING_OPERATORS):
        return False
    noise = spec.noise(ROWS, stream(0, "batch dependence"))
    rows = noise if sample is None else np.concatenate([sample[:ROWS], noise[:2]])
    together = runtime.replace(independent_rows=True).load(model.folder, model.task, 1)
    try:
        alone = model.probabilities(rows)
        found = [together(rows)]
        for extreme in spec.extremes():
            # Every other place, so that a model with a fixed batch meets it in each one.
            mixed = np.insert(rows, np.arange(len(rows)), extreme, axis=0)
            found.append(together(mixed)[1::2])
    except Exception:  # ONNX Runtime's errors share no narrower base.
        return False
    return all(np.allclose(scores, alone, rtol=1e-3, atol=1e-6) for scores in found)
