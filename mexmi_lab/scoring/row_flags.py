"""A yes or no for each test row, so that figures on the same rows can be compared in pairs."""

import base64

import numpy as np
from numpy.typing import NDArray

PackedFlags = str


def pack(flags: NDArray[np.bool_]) -> PackedFlags:
    return base64.b64encode(np.packbits(flags).tobytes()).decode()


def unpack(packed: PackedFlags, rows: int) -> NDArray[np.float64]:
    bits = np.frombuffer(base64.b64decode(packed), np.uint8)
    return np.unpackbits(bits, count=rows).astype(np.float64)
