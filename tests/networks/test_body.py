"""Each part of a body against its equations, written out in NumPy."""

import attrs
import numpy as np
import pytest
import tensorflow as tf

from kerasrl.data.specs import SensorSpec
from kerasrl.errors import ConfigError
from kerasrl.networks.body import Body, Memory
from kerasrl.networks.encoders import SetAttention
from kerasrl.networks.images import SMALLEST_SIDE
from kerasrl.networks.variables import named_variables, prefers_xla
from kerasrl.settings import MemorySettings, NetworkSettings
from tests.networks.examples import EMPTY, ENTITIES, GOAL, VECTOR, random_observations, randomize

IMAGE = SensorSpec("camera", (20, 28, 3))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def swish(x):
    return x * sigmoid(x)


def layer_norm(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


def dense(weights, name, x):
    return x @ weights[f"{name}/kernel"] + weights[f"{name}/bias"]


def attend(weights, prefix, members):
    """The summary of one set, given only the members that are present."""
    if not len(members):
        return np.zeros(members.shape[1])
    x = layer_norm(members)
    parts = (np.hsplit(dense(weights, prefix + n, x), 4) for n in ("query", "key", "value"))
    heads = []
    for query, key, value in zip(*parts, strict=True):
        scores = np.exp(query @ key.T / np.sqrt(x.shape[1]))
        heads.append(scores / scores.sum(1, keepdims=True) @ value)
    return layer_norm(dense(weights, prefix + "mix", np.hstack(heads)) + x).mean(0)


@pytest.mark.parametrize(
    ("activation", "function"),
    [("swish", swish), ("tanh", np.tanh), ("relu", lambda x: np.maximum(x, 0))],
)
def test_vectors_then_the_extra_input_go_through_the_hidden_layers(activation, function):
    settings = NetworkSettings(activation=activation, goal_conditioning_type="none")
    body = Body((VECTOR, EMPTY, GOAL), settings, seed=0, extra_size=3)
    weights = randomize(body)
    *observations, extra = random_observations((VECTOR, EMPTY, GOAL, SensorSpec("", (3,))), 4)
    hidden = function(dense(weights, "dense_0", np.hstack([*observations, extra])))
    features, memories = body(observations, extra)
    np.testing.assert_allclose(features, function(dense(weights, "dense_1", hidden)), atol=1e-5)
    assert memories.shape == (4, 0)


def test_zero_layers_mean_one_and_an_agent_may_see_only_empty_vectors():
    body = Body((EMPTY,), NetworkSettings(num_layers=0, hidden_units=3), seed=0)
    weights = randomize(body)
    features, _ = body(random_observations((EMPTY,), 2))
    np.testing.assert_allclose(features, [swish(weights["dense_0/bias"])] * 2, atol=1e-6)


def test_the_goal_generates_the_last_layer():
    body = Body((VECTOR, GOAL), NetworkSettings(hidden_units=8), seed=0)
    weights = randomize(body)
    vector, goal = random_observations((VECTOR, GOAL), 3)
    x = swish(dense(weights, "dense_0", np.hstack([vector, goal])))
    code = swish(dense(weights, "hyper/dense_1", swish(dense(weights, "hyper/dense_0", goal))))
    matrices = dense(weights, "hyper/generator", layer_norm(code)).reshape(3, 8, 8)
    expected = swish(np.einsum("ni,nio->no", x, matrices) + weights["hyper/bias"])
    np.testing.assert_allclose(body([vector, goal])[0], expected, atol=1e-4)


def test_entities_of_all_sensors_form_one_set_seen_beside_the_vectors():
    sensors = (ENTITIES, VECTOR, SensorSpec("walls", (2, 6)))
    encoder = Body(sensors, NetworkSettings(), seed=0).encoder
    weights = randomize(encoder)
    observations = random_observations(sensors, 5)
    observations[0][1, 3] = 0.05  # Its squares sum to less than 0.01, so it is padding.
    context = swish(dense(weights, "entities/context", observations[1]))
    for row, found in enumerate(encoder(observations).numpy()):
        members = [
            swish(
                dense(weights, f"entities/sensor_{index}/own", observations[index][row, :row])
                + context[row] @ weights[f"entities/sensor_{index}/context/kernel"]
            )
            for index in (0, 2)
        ]
        summary = attend(weights, "entities/attention/", np.vstack(members))
        np.testing.assert_allclose(found, np.hstack([observations[1][row], summary]), atol=1e-4)


def test_attention_is_traced_once_for_sets_of_any_size():
    attention = SetAttention(8, seed=0)
    weights = randomize(attention)
    signature = [tf.TensorSpec([None, None, 8]), tf.TensorSpec([None, None])]
    summarize = tf.function(attention, signature, autograph=False)
    for size in (2, 5):
        members = np.random.default_rng(size).standard_normal((1, size, 8), np.float32)
        found = summarize(members, np.float32([[0] + [1] * (size - 1)]))
        np.testing.assert_allclose(found[0], attend(weights, "", members[0, 1:]), atol=1e-4)


@pytest.mark.parametrize("length", [1, 3])
def test_memory_follows_the_lstm_equations_in_sequence_major_rows(length):
    lstm = Memory(4, 6, seed=0)
    weights = randomize(lstm)
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2 * length, 4), np.float32)
    start = rng.standard_normal((2, 6), np.float32)
    expected = []
    for sequence, memory in zip(np.split(x, 2), start, strict=True):
        h, c = np.split(memory, 2)
        for step in sequence:
            gates = step @ weights["kernel"] + h @ weights["recurrent_kernel"] + weights["bias"]
            i, f, g, o = np.split(gates, 4)
            c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
            h = sigmoid(o) * np.tanh(c)
            expected.append(np.hstack([h, c]))
    signature = [tf.TensorSpec([None, 4]), tf.TensorSpec([None, 6])]
    outputs, memories = tf.function(lambda x, m: lstm(x, m, length=length), signature)(x, start)
    np.testing.assert_allclose(memories, expected, atol=1e-5)
    np.testing.assert_array_equal(outputs, memories[:, :3])


@pytest.mark.parametrize("slots", [0, 1, 3])
def test_sets_that_share_their_first_member_are_summarized_like_any_others(slots):
    attention, rng = SetAttention(10, seed=0), np.random.default_rng(0)
    randomize(attention)
    first, *variants = (
        tf.constant(rng.standard_normal((rows, 10), np.float32))
        for rows in (3, 3 * slots, 3 * slots)
    )
    present = np.ones((6, 1 + slots), np.float32)
    present[[1, 4], 2:] = present[[2, 5], 1:] = 0
    sets = [tf.concat([first[:, None], tf.reshape(x, [3, slots, 10])], 1) for x in variants]
    expected = attention(tf.concat(sets, axis=0), tf.constant(present))
    found = attention.sharing_first(first, variants, tf.constant(present))
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_every_gradient_of_an_unrolled_memory_is_that_of_its_single_steps():
    lstm, rng = Memory(4, 6, seed=0), np.random.default_rng(0)
    randomize(lstm)
    x, start, weighting = (
        tf.constant(rng.standard_normal(shape, np.float32)) for shape in [(6, 4), (2, 6), (6, 6)]
    )
    with tf.GradientTape(persistent=True) as tape:
        tape.watch([x, start])
        memories = [start]
        for step in range(3):
            memories.append(lstm(x[step::3], memories[-1])[1])
        by_step = weighting * tf.reshape(tf.stack(memories[1:], axis=1), [6, 6])
        at_once = weighting * lstm(x, start, length=3)[1]
    for source in [x, start, *(weight.value for weight in lstm.weights)]:
        found, expected = (tape.gradient(loss, source) for loss in (at_once, by_step))
        np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.slow
def test_gradients_through_time_in_a_compiled_loop_equal_those_of_single_steps():
    settings = NetworkSettings(hidden_units=4, memory=MemorySettings(memory_size=4))
    body = Body((VECTOR,), settings, seed=0)
    (x,) = random_observations((VECTOR,), 3)
    kernel = body.hidden[0].kernel.value
    with tf.GradientTape() as tape:
        memory = tf.zeros([1, 4])
        for step in range(3):
            features, memory = body([x[step : step + 1]], memory=memory)
    expected = tape.gradient(features, kernel)

    def accumulate(count, total):
        with tf.GradientTape() as tape:
            last = body([tf.constant(x)], memory=tf.zeros([1, 4]), length=3)[0][-1]
        return count + 1, total + tape.gradient(last, kernel)

    @tf.function(jit_compile=True, autograph=False)
    def repeat(times):
        return tf.while_loop(lambda count, _: count < times, accumulate, (0, 0 * kernel))[1]

    np.testing.assert_allclose(repeat(tf.constant(2)), 2 * expected, atol=1e-5)


@pytest.mark.parametrize("kind", ["simple", "resnet"])
def test_a_gradient_penalty_has_gradients(kind):
    sensors = (IMAGE, GOAL, ENTITIES)
    body = Body(sensors, NetworkSettings(hidden_units=4, vis_encode_type=kind), seed=0)
    inputs = [tf.constant(x) for x in random_observations(sensors, 3)]
    with tf.GradientTape() as outer:
        with tf.GradientTape() as inner:
            inner.watch(inputs)
            features, _ = body(inputs)
        penalty = sum(tf.reduce_sum(slope**2) for slope in inner.gradient(features, inputs))
    for gradient in outer.gradient(penalty, body.trainable_variables):
        assert np.isfinite(gradient).all()


@pytest.mark.parametrize(
    ("kind", "features"),
    [
        ("simple", 3 * 4 * 32),  # 36 x 44, then 8 x 10, then 3 x 4.
        ("nature_cnn", 1 * 2 * 64),  # The same, and one more 3 x 3.
        ("match3", 32 * 40 * 144),
        ("fully_connected", 36 * 44 * 2),
        ("resnet", 3 * 4 * 32),  # 17 x 21, 8 x 10, 3 x 4.
    ],
)
def test_image_encoders_have_their_sizes_and_refuse_smaller_images(kind, features):
    settings = NetworkSettings(hidden_units=4, vis_encode_type=kind)
    side = SMALLEST_SIDE[kind]
    sensors = (SensorSpec("large", (36, 44, 2)), SensorSpec("least", (side, side, 1)))
    encoder = Body(sensors, settings, seed=0).encoder
    assert named_variables(encoder, "e")["e/sensor_0/dense/kernel"].shape == (features, 4)
    assert encoder(random_observations(sensors, 2)).shape == (2, 8)
    if side > 1:
        with pytest.raises(ConfigError, match=r"'tiny'.*vis_encode_type to .*fully_connected"):
            Body((SensorSpec("tiny", (50, side - 1, 1)),), settings, seed=0)


def test_a_variable_length_goal_needs_conditioning_off():
    sensors = (attrs.evolve(ENTITIES, is_goal=True),)
    with pytest.raises(ConfigError, match="goal_conditioning_type to none"):
        Body(sensors, NetworkSettings(), seed=0)
    assert Body(sensors, NetworkSettings(goal_conditioning_type="none"), seed=0).width == 128


def test_xla_is_for_networks_without_convolutions():
    assert prefers_xla((VECTOR, ENTITIES), NetworkSettings())
    assert prefers_xla((IMAGE,), NetworkSettings(vis_encode_type="fully_connected"))
    assert not prefers_xla((VECTOR, IMAGE), NetworkSettings())
