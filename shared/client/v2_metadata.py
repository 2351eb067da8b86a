"""What a V2 service says of itself. Reading it costs no query."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import httpx

from shared.client.connection import Connection, NotFound
from shared.errors import InputError
from shared.modalities.task import MODEL_NAME, Task
from shared.protocols import tensors
from shared.protocols.io_spec import IoSpec
from shared.protocols.tensor_spec import TensorSpec


def v2_model_path(url: httpx.URL) -> str:
    """A bare address means the model `victim`."""
    path = url.path.rstrip("/")
    if "/v2/models/" not in path:
        path = f"{path.removesuffix('/v2')}/v2/models/{MODEL_NAME}"
    return path.removesuffix("/infer")


@dataclass(frozen=True)
class ModelCard:
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    classes: tuple[str, ...] | None
    task: Task | None
    """Only a server of ours states it, and for a table only if it publishes every column."""
    columns: dict[str, str]
    """The kind of each column, if a server of ours reads a table."""

    @classmethod
    def fetch(cls, connection: Connection, model_path: str) -> ModelCard:
        model, task = _metadata(connection, model_path), None
        with suppress(ValueError):
            task = Task.model_validate(model.get("parameters"))
        try:
            inputs, outputs = (
                [*map(_tensor_spec, model.get(s) or ())] for s in ("inputs", "outputs")
            )
            parameters = model.get("parameters") or {}
            listed, columns = parameters.get("classes"), _columns(parameters.get("inputs"))
        except (AttributeError, LookupError, TypeError) as error:
            raise connection.unreadable(f"its metadata has a fault at {error}") from None
        classes = tuple(map(str, listed)) if isinstance(listed, list) else None
        return cls(inputs, outputs, classes, task if inputs else None, columns)

    @property
    def column_tensors(self) -> list[TensorSpec]:
        dtypes = {"number": "float32", "category": "object"}
        return [TensorSpec(name, dtypes[kind], [None]) for name, kind in self.columns.items()]

    @property
    def takes_one_row(self) -> bool:
        return bool(self.inputs) and self.inputs[0].shape[0] == 1

    def request(self, wire: IoSpec, ask_for_scores: bool, is_by_column: bool) -> dict[str, Any]:
        """All of a request but its inputs."""
        wanted = []
        if wire.output_name:
            # Top-k scores mean nothing without their labels.
            labels = [each.name for each in self.outputs if "float" not in each.dtype]
            wanted = list(dict.fromkeys([wire.output_name, *labels]))
        elif ask_for_scores or any(each.name == "predict_proba" for each in self.outputs):
            wanted = ["predict_proba"]  # MLServer's scikit-learn runtime would give only labels.
        message: dict[str, Any] = {"outputs": [{"name": n} for n in wanted]} if wanted else {}
        if is_by_column and not self.inputs:
            message["parameters"] = {"content_type": "pd"}  # For MLServer, as a data frame.
        return message

    def check_batch(self) -> None:
        first, *others = self.inputs[0].shape if self.inputs else [None]
        if first and first > 1 and others:
            raise InputError(
                f"The service's input has the fixed shape {self.inputs[0].shape}; "
                "its first size must be the batch's, as -1 or 1."
            )


def _columns(spec: Any) -> dict[str, str]:
    is_table = isinstance(spec, dict) and spec.get("kind") == "table"
    return {column["name"]: column["kind"] for column in spec["columns"]} if is_table else {}


def _tensor_spec(described: dict[str, Any]) -> TensorSpec:
    dtype = tensors.DTYPES[described["datatype"]].name
    return TensorSpec.of(str(described["name"]), dtype, described["shape"])


def takes_binary(connection: Connection, model_path: str) -> bool:
    # JSON is the safe choice: MLServer, for one, reads nothing else.
    extensions = _metadata(connection, model_path.rpartition("/models/")[0]).get("extensions")
    return isinstance(extensions, list) and "binary_tensor_data" in extensions


def _metadata(connection: Connection, path: str) -> dict[str, Any]:
    try:
        content = connection.request("GET", path).content
    except NotFound:
        return {}  # A gateway may pass on only the inference route.
    try:
        return tensors.parse_object(content)
    except InputError as error:
        raise connection.unreadable(error) from None
