"""An operation with no GPU kernel would take every gradient step to the CPU and back.

Updates are traced here, and neither compiled nor run.
"""

import numpy as np
import pytest
import tensorflow as tf

from kerasrl.data.specs import ActionSpec, BehaviorSpec
from kerasrl.learners.protocol import LearnerSetup
from kerasrl.learners.rewards.gail import DeviceColumn
from kerasrl.networks.compiled import BulkFunction, MinibatchLoop
from kerasrl.networks.variables import prefers_xla
from kerasrl.system.plugins import trust
from tests.data.tables import Segment, make_table
from tests.learners.bench import MEMORY, behavior, make_setup
from tests.learners.kernels import GPU, XLA_ON_GPU, has_gpu_kernels, operations, without_kernel
from tests.networks.examples import CAMERA, ENTITIES, GOAL, VECTOR

pytestmark = pytest.mark.skipif(not has_gpu_kernels(), reason="This build has no GPU kernels")

SENSORS = (VECTOR, CAMERA, ENTITIES)
SEGMENTS = [Segment(9, "terminated", group=1), Segment(9, "truncated", group=1)] * 3
SMALL = {"network_settings": {"hidden_units": 4, "num_layers": 1, "normalize": True}}
SIGNALS = {
    "extrinsic": {},
    "curiosity": SMALL,
    "rnd": SMALL,
    "gail": SMALL | {"demo_path": "made up", "use_actions": True, "use_vail": True},
}
CLONING = {"behavioral_cloning": {"demo_path": "made up"}}
SIZES = {"batch_size": 6, "buffer_size": 48}
REPLAY = SIZES | {"buffer_init_steps": 0}
NETWORK = MEMORY | {"normalize": True}

# The settings, the sensors, and the fewest loops that an update runs.
UPDATES = {
    "ppo and cloning": (behavior("ppo", NETWORK, other=CLONING, **SIZES), (*SENSORS, GOAL), 3),
    "poca": (behavior("poca", NETWORK, **SIZES), SENSORS, 2),
    "sac": (behavior("sac", NETWORK, **REPLAY), (CAMERA, ENTITIES), 1),
    "auto": (behavior("auto", NETWORK, **REPLAY), SENSORS, 1),
    "bc": (behavior("bc", NETWORK, other={"demo_path": "made up"}, batch_size=6), SENSORS, 1),
    "reward models": (
        behavior("ppo", other={"reward_signals": SIGNALS}, shared_critic=True, **SIZES),
        SENSORS,
        2,
    ),
    "resnet": (
        behavior(
            "ppo", {"vis_encode_type": "resnet"}, shared_critic=True, max_grad_norm=1, **SIZES
        ),
        (CAMERA,),
        1,
    ),
}


class MadeUpExpert(LearnerSetup):
    def load_expert(self, path, pairing):
        return make_table(SEGMENTS, self.policy.spec, memory_size=self.policy.memory_size)


@pytest.fixture
def trace_update(monkeypatch):
    """Returns the functions that one update calls: its loops, and those that rate experience."""
    loops, others, evaluate = set(), set(), BulkFunction._call

    def skip_steps(loop, *_):
        loops.add(loop._function)
        return np.zeros(loop._function.output_shapes)

    def note(function, *arguments):
        others.add(function._traced)
        return evaluate(function, *arguments)

    def trace(settings, sensors):
        spec = BehaviorSpec(sensors, ActionSpec(2, (3, 2)))
        setup = make_setup(settings, spec, MadeUpExpert)
        learner = settings.algorithm.make_learner(setup)
        learner.store(make_table(SEGMENTS, spec, memory_size=setup.policy.memory_size))
        learner.learn(0)
        return loops, others

    monkeypatch.setattr(MinibatchLoop, "_call", skip_steps)
    monkeypatch.setattr(BulkFunction, "_call", note)
    return trace


@pytest.fixture
def with_gpu(monkeypatch):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [kind])


@pytest.mark.slow
@pytest.mark.usefixtures("without_xla")
@pytest.mark.parametrize("name", UPDATES)
def test_every_operation_of_an_update_has_a_gpu_kernel(trace_update, name):
    """With XLA and without, since a user's encoder or reward signal turns it off."""
    settings, sensors, num_loops = UPDATES[name]

    loops, others = trace_update(settings, sensors)

    assert len(loops) >= num_loops
    for loop in loops:
        nodes = operations(loop)
        assert {"Conv2DBackpropFilter", "ResourceApplyAdam"} <= {node.op for node in nodes}
        assert without_kernel(nodes, GPU) == set()
        assert without_kernel(nodes, XLA_ON_GPU) == set()
    for function in others:
        assert without_kernel(operations(function), GPU) == set()


@pytest.mark.usefixtures("with_gpu")
def test_on_a_gpu_a_cameras_update_is_one_that_xla_compiles(trace_update):
    (loop,), _ = trace_update(behavior("ppo", MEMORY, shared_critic=True, **SIZES), (CAMERA,))

    assert loop.function_def.attr["_XlaMustCompile"].b
    assert without_kernel(operations(loop), XLA_ON_GPU) == set()


@pytest.mark.usefixtures("with_gpu")
def test_a_users_encoder_trains_without_xla_on_a_gpu_too():
    encoders = {"image": "tests.networks.examples:convolutional"}
    trust(*encoders.values())
    assert not prefers_xla((CAMERA,), behavior("ppo", {"encoders": encoders}).network_settings)


@pytest.mark.parametrize(
    ("devices", "body", "expected"),
    [
        (GPU, lambda x: tf.gather(x, 0), "GatherV2(Taxis=int32, Tindices=int32, Tparams=uint8)"),
        (XLA_ON_GPU, lambda x: tf.strings.length(tf.as_string(x[0])), "AsString(T=uint8)"),
    ],
)
def test_the_check_finds_an_operation_within_a_loop(devices, body, expected):
    def loop(pixels):
        return tf.while_loop(lambda x: x < 9, lambda x: x + tf.cast(body(pixels), x.dtype), [0])

    traced = tf.function(loop, autograph=False).get_concrete_function(tf.TensorSpec([4], tf.uint8))

    assert expected in without_kernel(operations(traced), devices)


@pytest.mark.parametrize("use_xla", [False, True])
@pytest.mark.parametrize("shape", [(3, 5, 1), (2, 4, 3)], ids=["padded", "whole words"])
def test_an_experts_packed_pictures_come_back_as_they_were(shape, use_xla):
    pictures = np.random.default_rng(0).integers(256, size=(5, *shape), dtype=np.uint8)
    take = tf.function(DeviceColumn(pictures).take, autograph=False, jit_compile=use_xla)
    np.testing.assert_array_equal(take(tf.constant([4, 0, 4])), pictures[[4, 0, 4]], strict=True)
