"""What both peers serve: base64 pixels or PNGs in, the top five classes out."""

import base64
import io
import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
from PIL import Image

CHUNK = 32


def _pixels(encoded):
    content = base64.b64decode(encoded)
    if not content.startswith(b"\x89PNG\r\n"):
        return content
    return Image.open(io.BytesIO(content)).convert("RGB").tobytes()


class OnnxModel:
    def __init__(self):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = int(os.environ["PEER_THREADS"])
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(os.environ["PEER_MODEL"], options)

    def top_five(self, encoded):
        pixels = np.frombuffer(b"".join(map(_pixels, encoded)), np.uint8)
        images = pixels.reshape(-1, 32, 32, 3)
        chunks = (images[start : start + CHUNK] for start in range(0, len(images), CHUNK))
        scores = np.concatenate([self._session.run(None, {"inputs": c})[0] for c in chunks])
        labels = np.argsort(-scores, axis=1)[:, :5]
        return labels, np.take_along_axis(scores, labels, axis=1).round(3)
