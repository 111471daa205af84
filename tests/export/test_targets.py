"""What is exported for each Unity package, fed by the stand-in player as that package does."""

import json
from types import SimpleNamespace

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf

from kerasrl.cli.main import main
from kerasrl.data.specs import ActionSpec, BehaviorSpec, ExportTarget, NativeObservation, SensorSpec
from kerasrl.export.runtimes import find_model, load_model
from kerasrl.export.saved_model import SavedModelFiles
from kerasrl.networks.policy import Policy
from kerasrl.networks.variables import named_variables
from kerasrl.settings import MemorySettings, Plugin, behavior_from_dict, settings_to_dict
from kerasrl.store.checkpoint import BehaviorState
from kerasrl.store.saves import CheckpointStore
from kerasrl.unity.team_codecs import Peer, TeamCodecs
from kerasrl.unity.wire.generated.unity_pb2 import UnityMessageProto
from tests.export.policies import disturb, export, make_policy, random_observations
from tests.player.unity_model import UnityModel
from tests.store.runs import folder_of
from tests.unity.support import agent, step

CAMERA = SensorSpec("camera", (28, 36, 3), "uint8")
ENTITIES = SensorSpec("entities", (3, 4))


def flattening_encoder(shape):
    """No kernel follows its flatten, and its normalization stands between two convolutions."""
    layers = keras.layers
    stack = [layers.Conv2D(3, 4, 4), layers.LayerNormalization(), layers.Conv2D(2, 3, 2)]
    return keras.Sequential([*stack, layers.Flatten()])


def is_played_right(path, policy, *, barracuda, order=(), prefix="deterministic_"):
    """Whether the player gets the Keras policy's actions, for two steps of four agents.

    `order` lists the policy's sensors as the game has them.
    """
    order = order or range(len(policy.spec.sensors))
    sensors = [policy.spec.sensors[index] for index in order]
    game = SimpleNamespace(sensors=sensors, continuous=2, branches=())
    model = UnityModel(str(path), game, sample=False, barracuda=barracuda)
    model.prefix = prefix
    agents = [SimpleNamespace(memory=None) for _ in range(4)]
    model.run_finished(agents)  # An episode that ended between decisions leaves no memory.
    memory, rng, agreed = tf.zeros((4, policy.memory_size)), np.random.default_rng(0), []
    for _ in range(2):
        seen = random_observations(policy.spec, 4, rng)
        distribution, memory = policy([tf.constant(values) for values in seen], None, memory)
        played = model.decide(
            [(a, [seen[i][row] for i in order], None) for row, a in enumerate(agents)]
        )
        expected = np.clip(distribution.mean, -3, 3) / 3
        agreed.append(np.allclose([action for action, _ in played], expected, atol=1e-5))
    return all(agreed)


@pytest.mark.parametrize(
    ("package", "target"),
    [
        ("2.0.1", ExportTarget.UNITY_2),
        ("2.3.0-exp.3", ExportTarget.UNITY_2),
        ("3.0.0-exp.1", ExportTarget.UNITY_3),
        ("10.0.0", ExportTarget.UNITY_3),
        (None, ExportTarget.UNITY),
    ],
)
def test_the_package_that_a_game_announces_is_stored_with_its_spec(package, target):
    request = UnityMessageProto.FromString(step({"A?team=0": [agent(1)]}, announce=["A?team=0"]))
    [records] = TeamCodecs(Peer(package, False), "auto").read(request.unity_output).values()
    assert BehaviorSpec.from_json(json.loads(json.dumps(records.spec.to_json()))).target is target


@pytest.mark.parametrize(
    ("native", "target"),
    [
        (None, ExportTarget.UNITY),
        (NativeObservation(path=(), shape=(2,), dtype="float32"), ExportTarget.ONNX),
    ],
)
def test_a_spec_of_format_1_gets_a_target(native, target):
    stored = BehaviorSpec((SensorSpec("seen", (2,), native=native),), ActionSpec(1)).to_json()
    del stored["target"]
    assert BehaviorSpec.from_json(stored).target is target


@pytest.mark.slow
@pytest.mark.parametrize(
    "encoders",
    [{}, {"image": Plugin(import_path=f"{__name__}:flattening_encoder")}],
    ids=["our encoder", "a user's encoder"],
)
def test_package_2_plays_a_camera_with_memory_a_goal_and_entities(encoders, tmp_path):
    policy = make_policy(
        [CAMERA, ENTITIES, SensorSpec("goal", (2,), is_goal=True), SensorSpec("more", (5, 2))],
        target=ExportTarget.UNITY_2,
        memory=MemorySettings(memory_size=6),
        encoders=encoders,
    )
    disturb(policy, np.random.default_rng(0))

    path = export(policy, tmp_path).onnx

    assert is_played_right(path, policy, barracuda=True)
    assert not is_played_right(path, policy, barracuda=False)
    orders = [a.ints for node in onnx.load(path).graph.node for a in node.attribute]
    assert [0, 3, 1, 2] not in orders


@pytest.mark.slow
def test_inputs_are_numbered_as_the_game_orders_its_sensors(tmp_path):
    sensors = [SensorSpec("entities", (3, 4), position=1), SensorSpec("speed", (2,), position=0)]
    policy = make_policy(sensors, target=ExportTarget.UNITY_2)

    exported = export(policy, tmp_path)

    assert is_played_right(exported.onnx, policy, barracuda=True, order=[1, 0])
    served = {port.name: port.shape[1:] for port in SavedModelFiles(exported.version).inputs}
    assert served == {"obs_0": (2,), "obs_1": (3, 4)}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stored", "flags", "exported", "said"),
    [
        (ExportTarget.UNITY, [], ExportTarget.UNITY, "A-package-2.onnx for package 2.x, or"),
        (ExportTarget.UNITY_2, [], ExportTarget.UNITY_2, "package 2.x (as the game announced)"),
        (ExportTarget.UNITY_2, ["--unity-package", "3"], ExportTarget.UNITY_3, "package asks)"),
    ],
)
def test_the_command_exports_for_the_stored_package_or_the_one_asked_for(
    stored, flags, exported, said, tmp_path, capsys
):
    settings = behavior_from_dict({"network_settings": {"hidden_units": 4}})
    spec = BehaviorSpec((ENTITIES,), ActionSpec(2), stored)
    policy = Policy(spec, settings.network_settings, seed=0)
    variables = named_variables(policy, "policy")
    with folder_of(tmp_path) as folder:
        state = BehaviorState(1, variables, {}, {}, spec, settings_to_dict(settings), None)
        CheckpointStore(folder).save({"A": state}, {}, numbered=["A"], best=[])

    assert main(["export", str(tmp_path / "run"), *flags]) == 0

    path, messages = tmp_path / "run" / "A.onnx", "".join(capsys.readouterr())
    assert is_played_right(path, policy, barracuda=exported is ExportTarget.UNITY_2)
    assert load_model(path).spec.target is exported
    assert said in messages
    assert find_model(tmp_path / "run") == path
    for package in (2, 3):
        own = path.with_stem(f"A-package-{package}")
        assert own.exists() == (exported is ExportTarget.UNITY)
        if own.exists():
            assert is_played_right(own, policy, barracuda=package == 2)
            assert main(["inspect", str(own), "--unity-package", str(package)]) == 0


@pytest.mark.slow
def test_an_old_run_on_a_third_of_a_grid_is_exported_to_play_as_it_trained(tmp_path, monkeypatch):
    """With --deterministic, so that package 2.0.1 plays the likeliest actions too."""
    spec = BehaviorSpec((SensorSpec("GridSensor-OneHot", (4, 4, 1)),), ActionSpec(2))
    network = {"hidden_units": 4, "vis_encode_type": "fully_connected"}
    settings = behavior_from_dict({"network_settings": network})
    policy = Policy(spec, settings.network_settings, seed=0)
    stored = spec.to_json()
    del stored["sensors"][0]["divisor"]
    with monkeypatch.context() as patch, folder_of(tmp_path) as folder:
        patch.setattr(BehaviorSpec, "to_json", lambda _: stored)
        variables = named_variables(policy, "policy")
        state = BehaviorState(1, variables, {}, {}, spec, settings_to_dict(settings), None)
        CheckpointStore(folder).save({"A": state}, {}, numbered=["A"], best=[])

    assert main(["export", str(tmp_path / "run"), "--deterministic"]) == 0

    [path] = (tmp_path / "run").rglob("*.onnx")
    assert path.name == "A-deterministic.onnx"
    game = SimpleNamespace(sensors=spec.sensors, continuous=2, branches=())
    cells = np.eye(4)[..., np.newaxis]
    model = UnityModel(str(path), game, sample=True, barracuda=True)
    [(played, _)] = model.decide([(None, [255 * cells], None)])
    distribution, _ = policy([tf.constant([cells / 3], tf.float32)], None, None)
    np.testing.assert_allclose(played, distribution.mean[0] / 3, rtol=1e-4)
