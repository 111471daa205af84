import contextlib
import struct

import numpy as np
import pytest
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

from kerasrl.data.specs import ActionSpec, SensorSpec
from kerasrl.unity.wire.generated.unity_pb2 import AgentInfoProto, ObservationProto
from kerasrl.unity.wire.messages import WireError
from kerasrl.unity.wire.observations import ObservationDecoder, decode_action_masks, join_pngs
from tests.unity.wire.made_by_hand import agent, damaged, floats, noise, png_file, pngs

FIRST, LAST = (1, 2, 2), (2, 2, 1)
BLACK = np.zeros((4, 5, 3), np.uint8)


def decode(observation, version="3.0.0", **options):
    info = agent(observation)
    decoder = ObservationDecoder(info, package_version=version, **options)
    [sensor], [batch] = decoder.sensors, decoder.decode([info])
    assert (batch.shape, batch.dtype) == ((1, *sensor.shape), sensor.dtype)
    assert batch.flags.c_contiguous
    return batch[0]


# The length of a field takes a second byte from 32 floats on, and a third from 4,096.
@pytest.mark.parametrize("size", [0, 1, 31, 32, 4096])
@settings(max_examples=10)
@given(data=st.data())
def test_floats_equal_those_of_a_plain_decoder(size, data):
    infos = [agent(floats(row)) for row in data.draw(arrays(np.float32, (3, size)))]

    [batch] = ObservationDecoder(infos[0], package_version="3.0.0").decode(infos)

    plain = [list(info.observations[0].float_data.data) for info in infos]
    np.testing.assert_array_equal(batch, np.array(plain, np.float32), strict=True)


def test_floats_may_arrive_unpacked_and_beside_unknown_fields():
    observation = ObservationProto(shape=[2])
    observation.float_data.ParseFromString(b"\x10\x07" + struct.pack("<BfBf", 13, 1.5, 13, -2))
    assert decode(observation).tolist() == [1.5, -2]


def test_sensors_keep_their_order_names_and_roles():
    info = agent(
        floats(np.ones((3, 2)), axes=(4, 1), name="crowd"),
        floats([]),
        floats([7], name="goal", observation_type="GOAL_SIGNAL"),
        pngs([BLACK], (4, 5, 3)),
    )
    decoder = ObservationDecoder(info, package_version="3.0.0")

    assert decoder.sensors == (
        SensorSpec("crowd", (3, 2)),
        SensorSpec("", (0,)),
        SensorSpec("goal", (1,), is_goal=True),
        SensorSpec("", (4, 5, 3), "uint8"),
    )
    assert [batch.shape for batch in decoder.decode([])] == [
        (0, 3, 2),
        (0, 0),
        (0, 1),
        (0, 4, 5, 3),
    ]


@pytest.mark.parametrize(
    ("version", "override", "shape", "axes", "sent"),
    [
        ("1.0.8", "auto", (4, 5, 3), (), "hwc"),
        ("2.3.0-exp.3", "auto", (4, 5, 3), LAST, "hwc"),
        ("3.0.0-exp.1", "auto", (3, 4, 5), FIRST, "hwc"),
        ("3.0.0", "auto", (3, 4, 5), (0, 0, 0), "hwc"),
        ("4.0.0", "auto", (3, 4, 5), FIRST, "hwc"),
        ("4.0.1", "auto", (3, 4, 5), FIRST, "chw"),
        ("10.0.0", "auto", (3, 4, 5), (), "chw"),
        ("4.1.0", "auto", (4, 5, 3), LAST, "hwc"),
        (None, "auto", (3, 4, 5), FIRST, "hwc"),
        (None, "auto", (4, 5, 3), (), "hwc"),
        ("4.0.0", "channels_first", (3, 4, 5), FIRST, "chw"),
        ("4.1.0", "channels_last", (3, 4, 5), FIRST, "hwc"),
        ("2.0.1", "channels_first", (4, 5, 3), LAST, "chw"),
        (None, "channels_first", (3, 4, 5), (), "chw"),
    ],
)
def test_every_axis_order_gives_the_same_image(version, override, shape, axes, sent):
    image = noise(4, 5, 3)
    observation = floats(np.einsum(f"hwc->{sent}", image), shape, axes)
    np.testing.assert_array_equal(decode(observation, version, image_order=override), image)


@pytest.mark.parametrize("version", ["2.0.1", "3.0.0", None])
@pytest.mark.parametrize(
    ("shape", "axes"), [((3, 4, 5), FIRST), ((4, 5, 3), LAST), ((3, 4, 5), ()), ((4, 5, 3), ())]
)
def test_a_png_tells_its_own_order(version, shape, axes):
    image = noise(4, 5, 3)
    np.testing.assert_array_equal(decode(pngs([image], shape, axes), version), image, strict=True)


def test_a_png_of_many_chunks_and_filters():
    ramp = np.add.outer(np.arange(200), np.arange(300))[..., None]
    image = (ramp + noise(200, 300, 3) // 8).astype(np.uint8)
    assert png_file(image).count(b"IDAT") > 1
    np.testing.assert_array_equal(decode(pngs([image], image.shape)), image)


def test_pixels_that_spell_a_signature_do_not_split_the_file():
    image = np.frombuffer(b"\x89PNG\r\n\x1a\n\0\0\0\0IEND" * 3, np.uint8).reshape(1, 16, 3)
    observation = pngs([image, image], (1, 16, 6), compress_level=0)
    np.testing.assert_array_equal(decode(observation), np.dstack([image, image]))


A, B = noise(4, 5, 3, seed=1), noise(4, 5, 3, seed=2)


@pytest.mark.parametrize(
    ("files", "mapping", "expected"),
    [
        pytest.param([A, B], [0, 1, 2, 3, -1, -1], [A, B[..., 0]], id="four channels"),
        pytest.param([A, B], [], [A, B[..., :2]], id="no mapping keeps the first planes"),
        pytest.param([A], [2, 1, 0], [A[..., ::-1]], id="reordered"),
        pytest.param([A[..., 0]], [], [A[..., 0]], id="one grey plane"),
        pytest.param([np.dstack([A, B[..., 0]])], [], [A], id="alpha is dropped"),
        pytest.param(
            [BLACK, BLACK, A, B],
            [0, 1, 2, 3, -1, -1, 4, 5, 6, 7, -1, -1, 8, 9, 10, 11, -1, -1],
            [np.zeros((4, 5, 8), np.uint8), A, B[..., 0]],
            id="one blank PNG stands for a whole stacked frame",
        ),
    ],
)
def test_planes_that_are_only_moved_stay_uint8(files, mapping, expected):
    image = np.dstack(expected)
    found = decode(pngs(files, image.shape, mapping=mapping))
    np.testing.assert_array_equal(found, image, strict=True)


@pytest.mark.parametrize(
    ("files", "mapping"), [([A], []), ([A], [0, 0, 0]), ([A, B], [0, 0, 0, 1, 1, 1])]
)
def test_grey_is_the_exact_mean_of_the_planes(files, mapping):
    grey = np.dstack([file.mean(axis=-1) / 255 for file in files])
    np.testing.assert_allclose(decode(pngs(files, grey.shape, mapping=mapping)), grey, atol=1e-7)


@pytest.mark.parametrize("channels", [1, 2, 3, 4, 7])
def test_what_we_encode_decodes(channels):
    image = noise(4, 5, channels)
    data, mapping = join_pngs(image)
    observation = ObservationProto(
        shape=image.shape, compressed_data=data, compressed_channel_mapping=mapping
    )
    np.testing.assert_array_equal(decode(observation), image, strict=True)


def compressed(data, shape=(4, 5, 3)):
    return ObservationProto(shape=shape, dimension_properties=LAST, compressed_data=data)


def resized(data, side):
    return data[:16] + struct.pack(">II", side, side) + data[24:]


@pytest.mark.parametrize(
    ("observation", "cause"),
    [
        (floats([1, 2], shape=[3], name="rays"), r"0 \('rays'\).*2 values where its shape takes 3"),
        (floats([], shape=[-1]), "holds nothing"),
        (floats([1], shape=[1, 1, 1, 1]), "4 axes"),
        (floats([], shape=[2**20, 2**20, 3]), "is over 67,108,864 values"),
        (floats(np.ones((2, 2)), axes=(1, 1)), "is no ObservationSpec"),
        (pngs([A], (60,), axes=(1,)), "only an image"),
        (pngs([A], (4, 5, 3), mapping=[0, 1, 3]), "does not fill 3 channels"),
        (pngs([A, B], (4, 5, 3), mapping=[0, 1, 2]), "more than the 3 planes"),
        (pngs([A], (4, 5, 6), mapping=range(6)), "3 of its 6 planes too few"),
        (compressed(b"JFIF"), "not a PNG"),
        (compressed(png_file(A)[:-20]), "cut short"),
        (compressed(png_file(A[..., 0].astype(np.uint16))), "not 8-bit"),
    ],
)
def test_a_wrong_observation_is_refused_with_its_cause(observation, cause):
    with pytest.raises(WireError, match=cause):
        decode(observation)


@pytest.mark.parametrize(
    ("side", "shape", "cause"),
    [(50_000, (4, 5, 3), "height 50000"), (2_000, (2_000, 2_000, 3), "too few bytes")],
)
def test_an_oversized_png_is_refused_before_it_is_decoded(monkeypatch, side, shape, cause):
    observation = compressed(resized(png_file(A), side), shape)
    monkeypatch.delattr(Image, "frombytes")
    with pytest.raises(WireError, match=cause):
        decode(observation)


@pytest.mark.parametrize(
    ("first", "later", "cause"),
    [
        ([1, 2], [agent(floats([1])), agent(floats([1, 2, 3]))], "sent 1 values"),
        ([], [agent(floats([1]))], "sent 1 values"),
        ([1], [agent(floats([1]), floats([1]))], "sent 2 observations"),
        ([1], [agent(pngs([A], (4, 5, 3)))], "sent 0 values"),
    ],
)
def test_sensors_must_stay_as_they_began(first, later, cause):
    decoder = ObservationDecoder(agent(floats(first)), package_version="3.0.0")
    with pytest.raises(WireError, match=cause):
        decoder.decode(later)


WHOLE = agent(floats([1, 2]), pngs([A[:2], B[:2]], (2, 5, 2), mapping=[0, 0, 0, 1, 1, 1]))


@pytest.mark.slow
@settings(max_examples=400)
@given(damaged(WHOLE.SerializeToString()), damaged(WHOLE.observations[1].compressed_data))
def test_damage_gives_a_value_or_our_error(message, files):
    infos = [agent(floats([1, 2]), compressed(files, (2, 5, 2)))]
    with contextlib.suppress(DecodeError):
        infos.append(AgentInfoProto.FromString(message))
    for info in infos:
        for first in (WHOLE, info):
            with contextlib.suppress(WireError):
                decoder = ObservationDecoder(first, package_version=None)
                for sensor, batch in zip(decoder.sensors, decoder.decode([info]), strict=True):
                    assert batch.shape == (1, *sensor.shape)


def test_masks_say_what_is_allowed():
    forbidden = [[1, 0, 0, 1, 0], [1, 1, 1, 0, 0], [], [1, 1]]
    infos = [agent(action_mask=map(bool, mask)) for mask in forbidden]
    actions = ActionSpec(0, (2, 3))

    assert decode_action_masks(infos, actions).tolist() == [
        [0, 1, 1, 0, 1],
        [1, 1, 0, 1, 1],  # The first branch had no choice left.
        [1, 1, 1, 1, 1],
        [1, 1, 1, 1, 1],
    ]
    assert decode_action_masks(infos[2:], actions) is None
    assert decode_action_masks(infos, ActionSpec(2)) is None
