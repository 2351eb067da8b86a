"""A LitServe server: `python litserve_server.py PORT MAX_BATCH WORKERS`."""

import sys

import litserve
from onnx_model import OnnxModel


class Classifier(litserve.LitAPI):
    def setup(self, device):
        self._model = OnnxModel()

    def decode_request(self, request):
        return request["inputs"][0]["data"]

    def batch(self, requests):
        return [image for images in requests for image in images]

    def predict(self, images):
        labels, scores = self._model.top_five(images)
        return {"labels": labels.tolist(), "scores": scores.tolist()}

    def unbatch(self, output):
        # Batching is only turned on for requests of one image each.
        return [{"labels": a, "scores": b} for a, b in zip(*output.values(), strict=True)]


if __name__ == "__main__":
    port, max_batch, workers = map(int, sys.argv[1:])
    api = Classifier(max_batch_size=max_batch, batch_timeout=0.001 if max_batch > 1 else 0)
    litserve.LitServer(api, accelerator="cpu", workers_per_device=workers, fast_queue=True).run(
        host="127.0.0.1", port=port, log_level="error", generate_client_file=False
    )
