"""What every kind of input provides. No other code asks which kind it has."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import xxhash
from numpy.typing import NDArray

from shared.config import StrictModel
from shared.errors import InputError
from shared.protocols.io_spec import IoSpec
from shared.protocols.tensor_spec import TensorSpec, only_tensor_spec
from shared.protocols.tensors import Tensors

Inputs = NDArray[Any]
"""A batch of inputs as users know them, one per row."""

Features = NDArray[np.uint8]
"""Inputs as detectors see them. Whole numbers keep distances exact in any batch."""

MAX_FEATURES = 4096
PREVIEW_CHARACTERS = 300


@dataclass(frozen=True)
class Upload:
    """One input as a file."""

    suffix: str
    content: bytes


@dataclass(frozen=True)
class Preview:
    """One input for a person to look at: a `data:` URL of a thumbnail, or plain text."""

    image: str | None = None
    text: str | None = None


class Modality(StrictModel, ABC):
    """A description of a model's inputs, and how that kind is checked, sent and stored."""

    kind: str

    default_network: ClassVar[str]
    fast_epochs: ClassVar[int]
    is_costly: ClassVar[bool] = False
    """Whether a training step's time is in its rows, and not in the step itself."""
    paper_learning_rate: ClassVar[float] = 0.03
    views: ClassVar[int] = 1
    travels_as_file: ClassVar[bool] = False
    """Whether the ModelArts form is a file upload, as opposed to JSON records."""
    continuous: ClassVar[bool] = False
    """Whether an input stays valid when every value moves a little, as `nudge` does."""

    @abstractmethod
    def tensor_metadata(self) -> dict[str, Any]:
        """The V2 description of the input tensor."""

    @abstractmethod
    def from_tensors(self, tensors: Tensors) -> Inputs:
        """Validate the tensors of a V2 request. The inputs are themselves a valid tensor."""

    def to_tensors(self, inputs: Inputs, tensor_specs: list[TensorSpec], stated: IoSpec) -> Tensors:
        """For someone else's V2 service. `tensor_specs` are the inputs in its metadata."""
        if not tensor_specs:
            return {self.tensor_metadata()["name"]: inputs}
        return {tensor_specs[0].name: only_tensor_spec(tensor_specs).holding(inputs)}

    def from_upload(self, content: bytes) -> Inputs:
        raise InputError('This model takes JSON: {"data": {"req_data": [{...}]}}.')

    def from_records(self, records: list[dict[str, Any]]) -> Inputs:
        raise InputError("This model takes multipart/form-data with a file part named 'images'.")

    def to_upload(self, row: Any) -> Upload:
        raise NotImplementedError

    def to_record(self, row: Any) -> dict[str, Any]:
        raise NotImplementedError

    def blank_record(self) -> dict[str, Any]:
        """A valid one that shows nothing of any real row."""
        return self.to_record("An example.")

    def preview(self, row: Any) -> Preview:
        return Preview(text=", ".join(map(str, self.to_record(row).values()))[:PREVIEW_CHARACTERS])

    def pack(self, inputs: Inputs) -> NDArray[Any]:
        """A contiguous numeric array whose bytes `unpack` reads back."""
        return np.ascontiguousarray(inputs)

    @abstractmethod
    def unpack(self, packed: bytes | NDArray[Any]) -> Inputs:
        """Read one packed batch, or several joined end to end."""

    def encode(self, inputs: Inputs) -> NDArray[Any]:
        """The numbers that a network reads."""
        return inputs

    @abstractmethod
    def features(self, inputs: Inputs) -> Features:
        """At most `MAX_FEATURES` bytes a row."""

    def anonymous(self) -> Self:
        """The spec without any value or statistic of the rows, for reports."""
        return self

    def metadata(self, published: Collection[str]) -> dict[str, Any]:
        """What a server tells anyone who asks: nothing of the rows but the published columns."""
        return self.model_dump()

    def as_served(self, published: Collection[str]) -> Self:
        """A spec whose refusals reveal no more than `metadata` does."""
        if published:
            raise InputError("--publish names a table's columns, and this model reads no table.")
        return self

    def vectors(self, inputs: Inputs) -> NDArray[np.float32]:
        """A row of numbers for each input, as classical models need."""
        return self.features(inputs).astype(np.float32)

    def view(self, inputs: Inputs, number: int) -> Inputs:
        """A fixed variant that training would also have produced. Number 0 is the input itself."""
        return inputs

    @abstractmethod
    def noise(self, count: int, rng: np.random.Generator) -> Inputs:
        """Random inputs, which no model was trained on."""

    @abstractmethod
    def extremes(self) -> Inputs:
        """Valid inputs at both ends of the range."""

    def nudge(self, inputs: Inputs, steps: NDArray[Any]) -> Inputs:
        """Add `steps`, given as shares of a value's whole range."""
        raise NotImplementedError

    def fingerprints(self, inputs: Inputs) -> NDArray[np.uint64]:
        """A 64-bit name for each row that depends on its content alone."""
        rows = (self.pack(inputs[row : row + 1]).tobytes() for row in range(len(inputs)))
        return np.fromiter(map(xxhash.xxh3_64_intdigest, rows), np.uint64, len(inputs))


def only_tensor(tensors: Tensors) -> NDArray[Any]:
    """Clients name their one input as they like, so any name will do."""
    if len(tensors) != 1:
        raise InputError(f"This model takes one input tensor, not {len(tensors)}.")
    return next(iter(tensors.values()))
