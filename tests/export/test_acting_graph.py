import numpy as np
import onnxruntime
import pytest

from kerasrl.data.specs import ActionSpec, BehaviorSpec
from kerasrl.errors import ExportError
from kerasrl.export import acting_graph
from kerasrl.export.acting_graph import ActingGraph
from kerasrl.networks.policy import Policy
from kerasrl.settings import MemorySettings, NetworkSettings, Plugin
from tests.networks.examples import (
    CAMERA,
    EMPTY,
    ENTITIES,
    GOAL,
    VECTOR,
    random_observations,
    randomize,
)

MIXED = ActionSpec(2, (3, 2), low=(0, -np.inf), high=(4, np.inf))
MEMORY = MemorySettings(memory_size=6)


def make_policy(sensors, actions, squashed=False, **options):
    settings = NetworkSettings(hidden_units=8, **options)
    return Policy(
        BehaviorSpec(sensors, actions),
        settings,
        head="squashed" if squashed else "gaussian",
        seed=0,
    )


def encoders(**names):
    path = "tests.networks.examples"
    return {key: Plugin(import_path=f"{path}:{name}", options={}) for key, name in names.items()}


def run(graph, inputs):
    session = onnxruntime.InferenceSession(graph.onnx)
    feed = {name: x for name, x in inputs.items() if x.size} | graph.weights() | graph.normalizer()
    assert {node.name for node in session.get_inputs()} == set(feed)
    names = [node.name for node in session.get_outputs()]
    return dict(zip(names, session.run(names, feed), strict=True))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sensors", "actions", "options"),
    [
        ((VECTOR,), ActionSpec(2), {"normalize": True, "squashed": True}),
        ((EMPTY,), ActionSpec(0, (3,)), {}),
        ((CAMERA, EMPTY, VECTOR, GOAL, ENTITIES), MIXED, {"normalize": True, "memory": MEMORY}),
        ((CAMERA,), ActionSpec(0, (3,)), {"vis_encode_type": "resnet"}),
        ((CAMERA, VECTOR), MIXED, {"encoders": encoders(image="convolutional", vector="Gated")}),
    ],
    ids=["squashed", "blind", "everything", "resnet", "custom"],
)
def test_the_graph_follows_the_policy_as_it_learns(sensors, actions, options):
    policy = make_policy(sensors, actions, **options)
    graph = ActingGraph(policy)
    randomize(policy)
    policy.preprocessor.update(random_observations(sensors, 9, seed=1))
    rng = np.random.default_rng(0)
    for rows in (1, 7):
        observations = random_observations(sensors, rows)
        masks = np.ones((rows, actions.num_choices), np.float32)
        masks[:, 1:2] = 0
        memory = rng.standard_normal((rows, policy.memory_size), np.float32)
        noise = rng.standard_normal((rows, actions.continuous_size), np.float32) / 4
        inputs = {f"obs_{index}": x for index, x in enumerate(observations)}
        inputs |= {"action_masks": masks, "memory": memory, "gaussian_noise": noise}
        found = run(graph, inputs | {"gumbel_noise": 0 * masks})

        distribution, next_memory = policy(observations, masks, memory)
        continuous = distribution.sample_continuous(noise)[0]
        discrete = np.int32([np.argmax(logits, 1) for logits in distribution.logits]).T
        expected = {
            "continuous": continuous,
            "env_continuous": policy.to_environment(continuous),
            "discrete": discrete,
            "log_probs": distribution.log_probs(continuous, discrete),
            "entropy": distribution.entropy(),
            "next_memory": next_memory,
        }
        assert set(found) == {name for name, value in expected.items() if np.size(value)}
        for name, value in found.items():
            np.testing.assert_allclose(value, expected[name], atol=1e-4, strict=True)


def test_gumbel_noise_samples_the_allowed_choices_by_their_probability():
    policy = make_policy((VECTOR,), ActionSpec(0, (3, 2)))
    policy.head.choices.bias.assign(np.log([1, 50, 3, 1, 1]))
    rows = 8000
    inputs = {
        "obs_0": np.zeros((rows, 5), np.float32),
        "action_masks": np.tile(np.float32([1, 0, 1, 1, 1]), (rows, 1)),
        "gumbel_noise": np.random.default_rng(0).gumbel(size=(rows, 5)).astype(np.float32),
    }
    discrete = run(ActingGraph(policy), inputs)["discrete"]
    shares = np.bincount(discrete @ [2, 1]) / rows
    np.testing.assert_allclose(shares, np.outer([0.25, 0, 0.75], [0.5, 0.5]).ravel(), atol=0.02)
    assert not (discrete[:, 0] == 1).any()


def test_weights_are_copies():
    policy = make_policy((VECTOR,), ActionSpec(1))
    graph = ActingGraph(policy)
    before = graph.weights()
    policy.head.log_std.assign_add([1.0])
    graph.weights()["policy/head/log_std"] += 5
    assert before["policy/head/log_std"] == 0
    assert policy.head.log_std.numpy() == 1


def test_a_wrong_conversion_is_caught(monkeypatch):
    convert = acting_graph.convert_function

    def convert_wrongly(*arguments, **options):
        model = convert(*arguments, **options)
        next(node for node in model.graph.node if node.op_type == "Sigmoid").op_type = "Tanh"
        return model

    monkeypatch.setattr(acting_graph, "convert_function", convert_wrongly)
    with pytest.raises(ExportError, match="than in Keras"):
        ActingGraph(make_policy((VECTOR,), ActionSpec(1)))


def test_an_operation_that_onnx_lacks_is_named():
    policy = make_policy((VECTOR,), ActionSpec(1), encoders=encoders(vector="not_convertible"))
    with pytest.raises(ExportError, match="Lgamma"):
        ActingGraph(policy)
