"""How someone else's model is fed and read, where it does not say so itself."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat

from shared.config import StrictModel, is_unset, parse
from shared.errors import IoSpecError
from shared.protocols.tensor_spec import TensorSpec

DType = Literal[
    "bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64",
    "float16", "float32", "float64", "object",
]  # fmt: skip
Outputs = Literal["logits", "probabilities"]


class PixelForm(StrictModel):
    """The model reads (pixel / 255 × `scale` − `mean`) / `std`."""

    dtype: DType
    layout: Literal["channels-first", "channels-last", "grey"]
    scale: PositiveFloat = 255
    mean: tuple[float, ...] = (0,)
    std: tuple[PositiveFloat, ...] = (1,)
    bgr: bool = False

    def affine(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """The model reads pixel × factor − offset. Each is one number, or one for each channel."""
        mean, std = np.array(self.mean, np.float32), np.array(self.std, np.float32)
        return np.asarray(self.scale / 255 / std, np.float32), mean / std

    def of(self, images: NDArray[Any]) -> NDArray[Any]:
        factor, offset = self.affine()
        values = (images * factor - offset)[..., :: -1 if self.bgr else 1]
        if self.layout != "channels-last":
            values = values[..., 0] if self.layout == "grey" else values.transpose(0, 3, 1, 2)
        return np.ascontiguousarray(values, self.dtype)


class IoSpec(StrictModel):
    """What its owner states. Nothing here is ever guessed."""

    outputs: Outputs | None = None
    output_name: str | None = None
    layout: Literal["channels-first", "channels-last"] | None = None
    scale: PositiveFloat | None = None
    """What a white pixel becomes, before `mean` and `std`."""
    mean: tuple[float, ...] = (0,)
    std: tuple[PositiveFloat, ...] = (1,)
    bgr: bool = False
    file_part: str = "images"
    """The name of an upload's part."""

    def pixels_for(self, tensor_spec: TensorSpec) -> tuple[PixelForm, list[int | None]]:
        """How images go into the tensor, with any height, width and channels that it fixes."""
        sides, layout = tensor_spec.shape[1:], self._layout_of(tensor_spec)
        channels = 1 if layout == "grey" else sides.pop(0 if layout == "channels-first" else -1)
        if self.scale is None and tensor_spec.dtype != "uint8":
            raise IoSpecError(
                "The model does not say how pixels were scaled in training; pass --scale 1 for "
                "0 to 1, or --scale 255, with any --mean and --std."
            )
        is_scaled = (self.scale or 255, set(self.mean), set(self.std)) != (255, {0}, {1})
        if is_scaled and "int" in tensor_spec.dtype:
            raise IoSpecError("The model reads whole pixels; leave out --scale, --mean and --std.")
        if not {len(self.mean), len(self.std)} <= {1, channels or 3}:
            raise IoSpecError(
                f"--mean and --std take one number, or one for each of {channels or 3} channels."
            )
        steps = self.model_dump(include={"scale", "mean", "std", "bgr"}, exclude_none=True)
        form = parse(PixelForm, steps | {"dtype": tensor_spec.dtype, "layout": layout}, "The input")
        return form, [*sides, channels]

    def _layout_of(self, tensor_spec: TensorSpec) -> str:
        sides = tensor_spec.shape[1:]
        if len(sides) == 2:
            return "grey"
        if len(sides) != 3:
            raise IoSpecError(
                f"The input's shape, {tensor_spec.shape}, is not that of a batch of images."
            )
        ends = (("channels-first", 0), ("channels-last", -1))
        fitting = [self.layout] if self.layout else [n for n, at in ends if sides[at] in (1, 3)]
        if len(fitting) != 1:
            raise IoSpecError(
                f"The input's shape, {tensor_spec.shape}, does not show where an image's "
                "1 or 3 channels are; pass --layout."
            )
        return fitting[0]


ProtocolName = Literal["v2", "modelarts", "instances", "mlflow", "huggingface", "custom"]
RowForm = Literal["record", "list", "base64"]


class Wire(IoSpec):
    """How someone's service is spoken to."""

    protocol: ProtocolName | None = Field(None, exclude_if=is_unset)
    """Left out: ModelArts if the URL is one of its, and otherwise V2."""
    request: str | None = Field(None, exclude_if=is_unset)
    """JSON, with "$rows" where a batch goes or "$row" where a single input does."""
    row: RowForm | None = Field(None, exclude_if=is_unset)
    answers: str | None = Field(None, exclude_if=is_unset)
    """The way to them in the reply, such as `result.0.classes`."""
    score_name: str | None = Field(None, exclude_if=is_unset)
    concurrency: int | None = Field(None, ge=1, le=32, exclude_if=is_unset)
    """Requests at once, to a service that takes one input in each. Left out: 4."""
