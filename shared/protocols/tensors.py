"""Bodies of the Open Inference Protocol V2, in JSON and in its binary extension."""

import array
import math
from collections.abc import Collection, Mapping
from itertools import chain
from typing import Any, Literal

import numpy as np
import orjson
from numpy.typing import NDArray

from shared.errors import InputError, LimitError

LENGTH_HEADER = "inference-header-content-length"
MAX_JSON_DEPTH = 1024  # Enforced by orjson.
MAX_JSON_CONTAINERS = 2_000_000
"""Each list or object takes some thirty times its two characters in memory."""
MAX_DIMENSIONS = 8
MAX_TENSORS = 4096
MAX_STRINGS = 1 << 16

Side = Literal["inputs", "outputs"]
Tensors = Mapping[str, NDArray[Any]]

DTYPES: dict[str, np.dtype[Any]] = {
    name: np.dtype(code)
    for name, code in {
        "BOOL": "?", "BYTES": "O", "FP16": "<f2", "FP32": "<f4", "FP64": "<f8",
        "UINT8": "u1", "UINT16": "<u2", "UINT32": "<u4", "UINT64": "<u8",
        "INT8": "i1", "INT16": "<i2", "INT32": "<i4", "INT64": "<i8",
    }.items()
}  # fmt: skip
DATATYPES = {dtype: name for name, dtype in DTYPES.items()}


def refuse_bloat(text: bytes | memoryview) -> None:
    if len(text) > MAX_JSON_CONTAINERS and sum(map(bytes(text).count, b"[{")) > MAX_JSON_CONTAINERS:
        raise LimitError(
            f"The JSON has more than the limit of {MAX_JSON_CONTAINERS:,} lists and objects; "
            "send the data flat."
        )


def parse_object(text: bytes | memoryview) -> dict[str, Any]:
    refuse_bloat(text)
    try:
        message = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        if "depth" in error.msg:
            raise LimitError(f"The JSON nests deeper than the limit of {MAX_JSON_DEPTH}.") from None
        raise InputError(f"The body is not valid JSON: {error}.") from None
    if not isinstance(message, dict):
        raise InputError("The body must be a JSON object.")
    return message


def parameters_of(part: Mapping[str, Any]) -> Mapping[str, Any]:
    parameters = part.get("parameters")
    if not isinstance(parameters, dict | None):
        raise InputError("'parameters' must be an object.")
    return parameters or {}


def decode(body: bytes, json_length: str | None, side: Side) -> tuple[dict[str, Any], Tensors]:
    """Split a body into its JSON message and its tensors. BYTES tensors hold `str`."""
    offset = len(body)
    if json_length is not None:
        if not (json_length.isdecimal() and len(json_length) < 16 and int(json_length) <= offset):
            raise InputError(
                f"Inference-Header-Content-Length must be a number from 0 to {offset}, "
                "the size of the body."
            )
        offset = int(json_length)
    view = memoryview(body)
    message = parse_object(view[:offset])
    listed = message.get(side)
    if not isinstance(listed, list) or not 0 < len(listed) <= MAX_TENSORS:
        raise InputError(f"'{side}' must be a list of 1 to {MAX_TENSORS} tensors.")
    tensors: dict[str, NDArray[Any]] = {}
    for entry in listed:
        name, dtype, shape = _describe(entry)
        if name in tensors:
            raise InputError(f"Two tensors are named {name!r:.80}.")
        size = parameters_of(entry).get("binary_data_size")
        if size is None:
            values = _from_json(entry.get("data"), dtype, shape)
        elif type(size) is int and 0 <= size <= len(body) - offset:
            values = _from_binary(view[offset : offset + size], dtype, shape)
            offset += size
        else:
            raise InputError(
                f"binary_data_size is {size!r:.40}, but {len(body) - offset} bytes are left "
                "after the length given in Inference-Header-Content-Length."
            )
        tensors[name] = values.reshape(shape)
    if offset != len(body):
        raise InputError(f"The last {len(body) - offset} bytes of the body belong to no tensor.")
    return message, tensors


def encode(
    message: Mapping[str, Any],
    side: Side,
    tensors: Tensors,
    binary: Collection[str] = (),
    mark_text: bool = False,
) -> tuple[bytes, int | None]:
    """Return a body and, if any tensor is named in `binary`, the length of its JSON part.

    Without metadata, MLServer takes text for bytes unless it is marked.
    """
    listed, blobs = [], []
    for name, values in tensors.items():
        entry: dict[str, Any] = {
            "name": name,
            "datatype": DATATYPES[values.dtype],
            "shape": values.shape,
        }
        flat = values.ravel()
        if name in binary:
            blobs.append(_pack_strings(flat) if flat.dtype == object else flat.tobytes())
            entry["parameters"] = {"binary_data_size": len(blobs[-1])}
        else:
            entry["data"] = flat.tolist() if flat.dtype == object else flat
            if mark_text and flat.dtype == object:
                entry["parameters"] = {"content_type": "str"}
        listed.append(entry)
    return _body({**message, side: listed}, blobs)


def with_values(
    message: Mapping[str, Any], side: Side, values: Tensors
) -> tuple[bytes, int | None]:
    """A decoded message again, each tensor in its own form. Any without values are left out."""
    listed, blobs = [entry for entry in message[side] if entry["name"] in values], []
    for entry in listed:
        flat = values[entry["name"]].ravel()
        if "binary_data_size" in parameters_of(entry):
            blobs.append(_pack_strings(flat) if flat.dtype == object else flat.tobytes())
            entry["parameters"]["binary_data_size"] = len(blobs[-1])
        else:
            is_nested = isinstance(entry["data"][0], list)
            entry["data"] = (flat.reshape(entry["shape"]) if is_nested else flat).tolist()
    return _body({**message, side: listed}, blobs)


def _body(message: Mapping[str, Any], blobs: list[bytes]) -> tuple[bytes, int | None]:
    text = orjson.dumps(message, option=orjson.OPT_SERIALIZE_NUMPY)
    return (b"".join([text, *blobs]), len(text)) if blobs else (text, None)


def _describe(entry: object) -> tuple[str, np.dtype[Any], list[int]]:
    if not isinstance(entry, dict) or not isinstance(name := entry.get("name"), str):
        raise InputError("Each tensor must be an object with a 'name'.")
    datatype, shape = entry.get("datatype"), entry.get("shape")
    if not isinstance(datatype, str) or datatype not in DTYPES:
        raise InputError(f"'datatype' must be one of {', '.join(DTYPES)}.")
    if (
        not isinstance(shape, list)
        or not 0 < len(shape) <= MAX_DIMENSIONS
        or not all(type(size) is int and size > 0 for size in shape)
    ):
        raise InputError(f"'shape' must be a list of 1 to {MAX_DIMENSIONS} positive integers.")
    return name, DTYPES[datatype], shape


def _from_json(data: Any, dtype: np.dtype[Any], shape: list[int]) -> NDArray[Any]:
    if not isinstance(data, list):
        raise InputError("Each tensor needs a 'data' list or 'parameters.binary_data_size'.")
    if data and isinstance(data[0], list):
        for size in shape[1:]:
            if not all(isinstance(part, list) and len(part) == size for part in data):
                raise InputError(f"The nesting of 'data' does not match shape {shape}.")
            data = list(chain.from_iterable(data))
    if len(data) != math.prod(shape):
        raise InputError(f"Shape {shape} needs {math.prod(shape)} values; 'data' has {len(data)}.")
    try:
        if dtype.kind == "O":
            return np.array([_as_text(value) for value in data], object)
        if dtype.kind == "f":
            # MLServer's codecs write NaN as null. Width is checked by whoever reads the tensor.
            return np.asarray(array.array("d", [math.nan if v is None else v for v in data]))
        # Unlike NumPy, `array` refuses strings, fractions and values that would wrap.
        return np.frombuffer(array.array(dtype.char.replace("?", "B"), data), dtype)
    except TypeError, OverflowError:
        raise InputError(f"'data' holds a value that is not {DATATYPES[dtype]}.") from None


def _as_text(value: object) -> str | None:
    if value is None or isinstance(value, str):
        return value
    raise TypeError


def _from_binary(blob: memoryview, dtype: np.dtype[Any], shape: list[int]) -> NDArray[Any]:
    count = math.prod(shape)
    if dtype.kind == "O":
        return _unpack_strings(blob, count)
    if len(blob) != count * dtype.itemsize:
        raise InputError(
            f"Shape {shape} needs {count * dtype.itemsize} bytes; binary_data_size is {len(blob)}."
        )
    return np.frombuffer(blob, dtype)


def _pack_strings(strings: NDArray[Any]) -> bytes:
    return b"".join(len(raw).to_bytes(4, "little") + raw for raw in map(str.encode, strings))


def _unpack_strings(blob: memoryview, count: int) -> NDArray[Any]:
    if 4 * count > len(blob):
        raise InputError(f"{len(blob)} bytes of binary data cannot hold {count} strings.")
    if count > MAX_STRINGS:
        raise LimitError(f"A BYTES tensor has more than the limit of {MAX_STRINGS} elements.")
    strings, end = np.empty(count, object), 0
    for index in range(count):
        start = end + 4
        end = start + int.from_bytes(blob[start - 4 : start], "little")
        if end > len(blob):
            break
        try:
            strings[index] = str(blob[start:end], "utf-8")
        except UnicodeDecodeError:
            raise InputError(f"BYTES element {index} is not UTF-8 text.") from None
    if end != len(blob):
        raise InputError(f"The binary data does not hold exactly {count} length-prefixed strings.")
    return strings
