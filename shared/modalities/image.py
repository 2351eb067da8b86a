"""Images: `uint8 [rows, height, width, channels]`."""

import base64
import io
import math
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import Field

from shared.config import is_unset
from shared.errors import InputError, IoSpecError
from shared.modalities.base import (
    MAX_FEATURES,
    Features,
    Inputs,
    Modality,
    Preview,
    Upload,
    only_tensor,
)
from shared.modalities.image_files import read_image
from shared.protocols.io_spec import IoSpec
from shared.protocols.tensor_spec import TensorSpec, only_tensor_spec
from shared.protocols.tensors import Tensors

THUMBNAIL_PIXELS = 96
_VIEW_SHIFTS = ((0, 0), (1, 1), (-1, -1), (1, -1), (-1, 1), (0, 2), (2, 0), (0, -2))


class ImageSpec(Modality):
    kind: Literal["image"] = "image"
    height: int = Field(ge=8, le=4096)
    width: int = Field(ge=8, le=4096)
    channels: Literal[1, 3]
    mirror: bool = False
    """Whether a mirrored image keeps its class, which is true of animals but not of digits."""
    crop: float | None = Field(None, gt=0, le=1, exclude_if=is_unset)
    """Of a file of another size, the centre that is kept, as a share of its shorter side."""

    default_network: ClassVar[str] = "small"
    fast_epochs: ClassVar[int] = 30
    is_costly: ClassVar[bool] = True
    views: ClassVar[int] = len(_VIEW_SHIFTS)
    travels_as_file: ClassVar[bool] = True
    continuous: ClassVar[bool] = True

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels

    def tensor_metadata(self) -> dict[str, Any]:
        return {"name": "images", "datatype": "UINT8", "shape": [-1, *self.shape]}

    def from_tensors(self, tensors: Tensors) -> Inputs:
        pixels = only_tensor(tensors)
        if pixels.shape[1:] != self.shape:
            raise InputError(
                f"Images must have shape [n, {self.height}, {self.width}, {self.channels}], "
                f"not {list(pixels.shape)}."
            )
        if pixels.dtype == np.uint8:
            return pixels
        # Floats are refused because 0 to 1 and 0 to 255 cannot be told apart safely.
        if pixels.dtype.kind not in "iu" or pixels.min() < 0 or pixels.max() > 255:
            raise InputError("Pixels must be UINT8, from 0 to 255; the model scales them itself.")
        return pixels.astype(np.uint8)

    def to_tensors(self, inputs: Inputs, tensor_specs: list[TensorSpec], stated: IoSpec) -> Tensors:
        if not tensor_specs:
            tensor_specs = [
                TensorSpec("images", "float32" if stated.scale else "uint8", [None] * 4)
            ]
            stated = stated.replace(layout=stated.layout or "channels-last")
        form, shape = stated.pixels_for(tensor_spec := only_tensor_spec(tensor_specs))
        if any(theirs not in (None, ours) for theirs, ours in zip(shape, self.shape, strict=True)):
            raise IoSpecError(
                f"The service reads images of height, width and channels {shape}, but the data's "
                f"are {list(self.shape)}; pass --size."
            )
        return {tensor_spec.name: form.of(inputs)}

    def from_upload(self, content: bytes) -> Inputs:
        return read_image(content, *self.shape, self.crop)[None]

    def to_upload(self, row: Any) -> Upload:
        file = io.BytesIO()
        Image.fromarray(row[..., 0] if self.channels == 1 else row).save(file, "PNG")
        return Upload(".png", file.getvalue())

    def preview(self, row: Any) -> Preview:
        step = math.ceil(max(self.height, self.width) / THUMBNAIL_PIXELS)
        thumbnail = self.to_upload(row[::step, ::step]).content
        return Preview(image=f"data:image/png;base64,{base64.b64encode(thumbnail).decode()}")

    def unpack(self, packed: bytes | NDArray[Any]) -> Inputs:
        return np.frombuffer(packed, np.uint8).reshape(-1, *self.shape)

    def features(self, inputs: Inputs) -> Features:
        """The pixels themselves; larger images are averaged over square blocks."""
        block = math.ceil(math.sqrt(math.prod(self.shape) / MAX_FEATURES))
        if block > 1:
            rows, columns = max(self.height // block, 1), max(self.width // block, 1)
            tall, wide = self.height // rows, self.width // columns
            blocks = inputs[:, : rows * tall, : columns * wide]
            bands = blocks.reshape(len(inputs), rows, tall, -1).sum(axis=2, dtype=np.uint32)
            sums = bands.reshape(len(inputs), rows, columns, wide, -1).sum(axis=3)
            inputs = (sums // (tall * wide)).astype(np.uint8)
        return inputs.reshape(len(inputs), -1)

    def view(self, inputs: Inputs, number: int) -> Inputs:
        if number == 0:
            return inputs
        unit = max(min(self.height, self.width) // 32, 1)
        top, left = (unit * (2 + step) for step in _VIEW_SHIFTS[number])
        padded = np.pad(inputs, ((0, 0), (2 * unit,) * 2, (2 * unit,) * 2, (0, 0)))
        shifted = padded[:, top : top + self.height, left : left + self.width]
        return np.ascontiguousarray(shifted[:, :, ::-1] if self.mirror and number % 2 else shifted)

    def noise(self, count: int, rng: np.random.Generator) -> Inputs:
        return rng.integers(0, 256, (count, *self.shape), dtype=np.uint8)

    def extremes(self) -> Inputs:
        return np.stack([np.full(self.shape, value, np.uint8) for value in (0, 255)])

    def nudge(self, inputs: Inputs, steps: NDArray[Any]) -> Inputs:
        return np.asarray(np.clip(inputs + np.rint(255 * steps), 0, 255), np.uint8)
