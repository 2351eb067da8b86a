"""Whatever the bytes, the decoders give valid inputs or a refusal."""

import contextlib
import io
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from PIL import Image

from shared.errors import InputError, LimitError
from shared.modalities import ImageSpec
from shared.modalities.task import Task
from shared.protocols import tensors
from victim_service.api.protocols.modelarts import ModelArts
from victim_service.api.protocols.v2 import V2
from victim_service.policy import AnswerPolicy

SPEC = ImageSpec(height=8, width=8, channels=1)
TASK = Task(classes=("a", "b"), inputs=SPEC)

FORM = {"content-type": "multipart/form-data; boundary=b"}

anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=4), inner, max_size=3)
    ),
    max_leaves=8,
)


def usually(plausible):
    return st.integers(0, 7).flatmap(lambda draw: plausible if draw else anything)


def objects(required, **optional):
    return usually(st.fixed_dictionaries(required, optional=optional))


tensor = objects(
    {
        "name": usually(st.just("x")),
        "datatype": usually(st.sampled_from(["UINT8", *tensors.DTYPES])),
        "shape": usually(st.just([1, 8, 8, 1]) | st.lists(st.integers(-1, 2**64), max_size=9)),
    },
    data=usually(usually(st.integers(-1, 256)).map(lambda value: [value] * 64)),
    parameters=objects({"binary_data_size": usually(st.sampled_from([0, 64, 128, 256, -1]))}),
)
output = objects(
    {"name": usually(st.just("labels"))}, parameters=objects({"binary_data": anything})
)
message = objects(
    {"inputs": usually(st.lists(tensor, min_size=1, max_size=2))},
    id=anything,
    outputs=usually(st.lists(output, max_size=2)),
    parameters=objects({"binary_data_output": anything}),
)


def form_with(image):
    heading = b'--b\r\nContent-Disposition: form-data; name="images"; filename="a"\r\n\r\n'
    return heading + SPEC.to_upload(image).content + b"\r\n--b--\r\n"


def decode_or_refuse(protocol, body, headers):
    with contextlib.suppress(InputError):
        call = protocol.decode(body, headers)
        assert (call.inputs.dtype, call.inputs.shape[1:]) == (np.uint8, SPEC.shape)
        assert call.reply(
            AnswerPolicy().apply(np.full((len(call.inputs), 2), 0.5, np.float32))
        ).body


images = arrays.arrays(np.uint8, st.integers(1, 3).map(lambda rows: (rows, *SPEC.shape)))


@given(images, st.booleans())
def test_the_v2_decoder_accepts_what_is_valid(inputs, binary):
    body, length = tensors.encode({}, "inputs", {"x": inputs}, ["x"] if binary else [])
    call = V2(TASK).decode(body, {tensors.LENGTH_HEADER: str(length)} if binary else {})
    assert np.array_equal(call.inputs, inputs)


@given(images)
def test_the_upload_decoder_accepts_what_is_valid(inputs):
    call = ModelArts(TASK).decode(form_with(inputs[0]), FORM)
    assert np.array_equal(call.inputs, inputs[:1])


@settings(max_examples=600)
@given(message, st.sampled_from([0, 0, 64, 256]), st.none() | st.just(True) | st.text(max_size=3))
def test_the_v2_decoder(message, tail, length):
    text = json.dumps(message).encode()
    length = str(len(text)) if length is True else length
    decode_or_refuse(
        V2(TASK), text + bytes(tail), {tensors.LENGTH_HEADER: length} if length else {}
    )


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(0, 250), st.binary(max_size=3)), max_size=3))
def test_the_upload_decoder(edits):
    body = bytearray(form_with(SPEC.noise(1, np.random.default_rng(0))[0]))
    for position, replacement in edits:
        body[position : position + 1] = replacement
    decode_or_refuse(ModelArts(TASK), bytes(body), FORM)


@given(
    arrays.arrays(
        st.sampled_from(["u1", "<i4", "<i8", "?", "<f8"]),
        arrays.array_shapes(),
        elements={"allow_infinity": False},
    )
    | st.lists(st.text(), min_size=1).map(lambda texts: np.array(texts, object)),
    st.booleans(),
)
def test_tensors_survive_a_round_trip(values, binary):
    body, length = tensors.encode({}, "inputs", {"x": values}, ["x"] if binary else [])
    decoded = tensors.decode(body, length and str(length), "inputs")[1]["x"]
    np.testing.assert_array_equal(decoded, values, strict=True)


def test_small_files_that_would_fill_memory_are_refused():
    with pytest.raises(LimitError, match="lists and objects"):
        V2(TASK).decode(b'{"inputs": [' + b"[]," * 2_000_000 + b"[]]}", {})
    Image.new("LA", (1, 70_000)).save(file := io.BytesIO(), "PNG")
    with pytest.raises(LimitError, match="a side"):
        SPEC.from_upload(file.getvalue())


def test_damaged_exif_does_not_spoil_an_image():
    Image.new("L", (8, 8), 7).save(file := io.BytesIO(), "PNG", exif=b"Exif\0\0nonsense")
    assert (SPEC.from_upload(file.getvalue()) == 7).all()
