"""A .keras file names weights after their layers' classes and attributes, so those must stay."""

import io
import zipfile
from pathlib import Path

import h5py
import pytest

from kerasrl.data.specs import ActionSpec, BehaviorSpec, SensorSpec
from kerasrl.models import PolicyModel
from kerasrl.networks.policy import Policy
from kerasrl.settings import behavior_from_dict

RELEASED = Path(__file__).with_name("keras_paths.txt").read_text(encoding="utf-8").splitlines()
SENSORS = (
    SensorSpec("vector", (3,)),
    SensorSpec("goal", (2,), is_goal=True),
    SensorSpec("entities", (4, 3)),
    SensorSpec("camera", (36, 36, 3), "uint8"),
)


@pytest.mark.parametrize("encoder", ["simple", "resnet", "fully_connected"])
def test_every_kind_of_layer_looks_for_its_weights_where_0_2_put_them(encoder):
    given = {"hidden_units": 4, "normalize": True, "memory": {"memory_size": 4}}
    settings = behavior_from_dict({"network_settings": given | {"vis_encode_type": encoder}})
    policy = Policy(BehaviorSpec(SENSORS, ActionSpec(2, (3,))), settings.network_settings, seed=0)
    PolicyModel(policy).save("policy.keras")

    found = {}
    with zipfile.ZipFile("policy.keras") as archive:
        weights = h5py.File(io.BytesIO(archive.read("model.weights.h5")))
    weights.visititems(found.__setitem__)

    arrays = {path: x for path, x in found.items() if isinstance(x, h5py.Dataset)}
    lines = [f"{encoder} {path} {list(array.shape)}" for path, array in arrays.items()]
    assert lines == [line for line in RELEASED if line.startswith(f"{encoder} ")]
