"""An MLServer runtime."""

from mlserver import MLModel
from mlserver.types import InferenceResponse, ResponseOutput
from onnx_model import OnnxModel


class Classifier(MLModel):
    async def load(self):
        self._model = OnnxModel()
        return True

    async def predict(self, payload):
        labels, scores = self._model.top_five(payload.inputs[0].data)
        outputs = [
            ResponseOutput(
                name=name, datatype=kind, shape=list(values.shape), data=values.ravel().tolist()
            )
            for name, kind, values in (("labels", "INT32", labels), ("scores", "FP32", scores))
        ]
        return InferenceResponse(model_name=self.name, outputs=outputs)
