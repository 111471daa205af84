"""Messages as Unity would send them, built without the code under test."""

import io

import numpy as np
from hypothesis import strategies as st
from PIL import Image

from kerasrl.unity.wire.generated.unity_pb2 import AgentInfoProto, ObservationProto


def floats(values, shape=None, axes=(), **fields):
    values = np.asarray(values, np.float32)
    return ObservationProto(
        shape=values.shape if shape is None else shape,
        dimension_properties=axes,
        float_data=ObservationProto.FloatData(data=values.ravel().tolist()),
        **fields,
    )


def png_file(pixels, **options):
    output = io.BytesIO()
    Image.fromarray(pixels).save(output, format="PNG", **options)
    return output.getvalue()


def pngs(files, shape, axes=(2, 2, 1), mapping=(), **options):
    return ObservationProto(
        shape=shape,
        dimension_properties=axes,
        compression_type="PNG",
        compressed_data=b"".join(png_file(pixels, **options) for pixels in files),
        compressed_channel_mapping=mapping,
    )


def agent(*observations, **fields):
    return AgentInfoProto(observations=observations, **fields)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


@st.composite
def damaged(draw, data):
    """`data` with a few bytes changed, and perhaps cut short."""
    places = st.integers(0, len(data) - 1)
    altered = bytearray(data)
    for place, byte in draw(st.lists(st.tuples(places, st.integers(0, 255)), max_size=4)):
        altered[place] = byte
    return bytes(altered[: draw(st.none() | places)])
