import contextlib
import pickle
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kerasrl.errors import ConfigError
from kerasrl.store import mlagents_runs
from kerasrl.store.mlagents_runs import read_torch_file
from tests.store.mlagents.torch_writer import Raw, archive, entries, tensor

VALUE = {
    "weights": {"matrix": np.arange(6.0).reshape(2, 3), "count": np.array(2**40)},
    "empty": np.zeros((1, 0)),
    "groups": [{"lr": 0.1, "betas": (0.9, 0.99), "fused": None, "on": True, 3: 70000}],
}
FOUR_FLOATS = {"data/0": np.arange(4, dtype="<f4").tobytes()}


@pytest.fixture
def read(tmp_path):
    def write_and_read(data):
        (tmp_path / "checkpoint.pt").write_bytes(data)
        return read_torch_file(tmp_path / "checkpoint.pt")

    return write_and_read


def test_tensors_and_containers_come_back(read):
    np.testing.assert_equal(read(archive(entries(VALUE))), VALUE)


def test_tensors_are_views_of_a_shared_storage(read):
    views = (tensor("0", (2, 2), (1, 2)), tensor("0", (2,), (2,), offset=1))
    transposed, odd = read(archive(entries(views) | FOUR_FLOATS))
    np.testing.assert_array_equal(transposed, [[0, 2], [1, 3]])
    np.testing.assert_array_equal(odd, [1, 3])


def test_nothing_in_the_file_is_run(read, tmp_path):
    call = b"cos\nmkdir\n" + pickle.dumps((str(tmp_path / "made"),), 2)[2:-1] + pickle.REDUCE
    with pytest.raises(ConfigError, match=r"os\.mkdir"):
        read(archive(entries(Raw(call))))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("shape", "strides", "offset"),
    [((5,), (1,), 0), ((2,), (1,), 3), ((2**30, 2**30), (0, 0), 0), ((2,), (-1,), 0)],
)
def test_a_tensor_cannot_exceed_its_data(read, shape, strides, offset):
    with pytest.raises(ConfigError, match="a tensor"):
        read(archive(entries(tensor("0", shape, strides, offset=offset)) | FOUR_FLOATS))


@pytest.mark.parametrize("limit", ["MAX_TENSOR_BYTES", "MAX_PICKLE_BYTES"])
def test_sizes_are_limited(read, limit, monkeypatch):
    monkeypatch.setattr(mlagents_runs, limit, 30)  # The tensors have 24 and 8 bytes.
    with pytest.raises(ConfigError, match="limit"):
        read(archive(entries(VALUE)))


def test_compressed_contents_are_never_inflated(read):
    with pytest.raises(ConfigError, match="compressed"):
        read(archive(entries(VALUE), zipfile.ZIP_DEFLATED))


@st.composite
def damaged(draw, data):
    data = bytearray(data)
    for _ in range(draw(st.integers(0, 4))):
        data[draw(st.integers(0, len(data) - 1))] = draw(st.integers(0, 255))
    return bytes(data[: draw(st.none() | st.integers(0, len(data)))])


@pytest.mark.slow
@settings(max_examples=300)
@given(
    damaged(archive(entries(VALUE)))
    | damaged(entries(VALUE)["data.pkl"]).map(lambda x: archive(entries(VALUE) | {"data.pkl": x}))
)
def test_damage_gives_a_value_or_our_error(read, data):
    with contextlib.suppress(ConfigError):
        read(data)
