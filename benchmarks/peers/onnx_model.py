"""What both peers serve: base64 pixels in, the top five classes out. Runs in their environments."""

import base64
import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime

CHUNK = 32


class OnnxModel:
    def __init__(self):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = int(os.environ["PEER_THREADS"])
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(os.environ["PEER_MODEL"], options)

    def top_five(self, encoded):
        pixels = np.frombuffer(b"".join(map(base64.b64decode, encoded)), np.uint8)
        images = pixels.reshape(-1, 32, 32, 3)
        chunks = (images[start : start + CHUNK] for start in range(0, len(images), CHUNK))
        scores = np.concatenate([self._session.run(None, {"inputs": c})[0] for c in chunks])
        labels = np.argsort(-scores, axis=1)[:, :5]
        return labels, np.take_along_axis(scores, labels, axis=1).round(3)
