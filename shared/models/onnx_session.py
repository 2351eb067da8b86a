"""The one place that loads ONNX Runtime."""

import os
from typing import Any


def onnx_runtime() -> Any:
    # Read on import; without it ONNX Runtime reports usage to its maker.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    return onnxruntime


def open_session(model: bytes, threads: int = 1) -> Any:
    onnxruntime = onnx_runtime()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # Its errors reach us as exceptions, and may quote an input.
    options.intra_op_num_threads = threads
    # Spinning idle threads would take cores from the event loop and the ledger.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
