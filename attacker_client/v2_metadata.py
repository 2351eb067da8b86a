"""What a V2 service says of itself. Reading it costs no query."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from attacker_client.connection import Connection, NotFound, is_modelarts
from shared import tensors
from shared.conventions import Wire
from shared.errors import InputError
from shared.slots import Slot
from shared.task import MODEL_NAME, Task


def v2_model_path(connection: Connection) -> str | None:
    """None for a ModelArts URL. A bare address means the model `victim`."""
    if is_modelarts(connection.url):
        return None
    path = connection.url.path.rstrip("/")
    if "/v2/models/" not in path:
        path = f"{path.removesuffix('/v2')}/v2/models/{MODEL_NAME}"
    return path.removesuffix("/infer")


@dataclass(frozen=True)
class ModelCard:
    inputs: list[Slot]
    outputs: list[str]
    task: Task | None
    """Only a service of ours states it."""

    @classmethod
    def fetch(cls, connection: Connection, model_path: str) -> "ModelCard":
        model, task = _metadata(connection, model_path), None
        with suppress(ValueError):
            task = Task.model_validate(model.get("parameters"))
        try:
            inputs = [
                Slot.of(str(each["name"]), tensors.DTYPES[each["datatype"]].name, each["shape"])
                for each in model.get("inputs") or ()
            ]
            return cls(inputs, [each["name"] for each in model.get("outputs") or ()], task)
        except (LookupError, TypeError) as error:
            raise connection.unreadable(f"its metadata has a fault at {error}") from None

    def request(self, wire: Wire) -> dict[str, Any]:
        """All of a request but its inputs."""
        # MLServer's scikit-learn runtime gives only labels unless it is asked for more.
        wanted = wire.output_name or ("predict_proba" in self.outputs and "predict_proba")
        return {"outputs": [{"name": wanted}]} if wanted else {}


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
