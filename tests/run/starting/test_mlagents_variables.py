import attrs
import numpy as np
import onnx
import onnxruntime
import pytest
import yaml

from kerasrl.data.specs import ActionSpec, BehaviorSpec, SensorSpec
from kerasrl.errors import ConfigError
from kerasrl.export.contract import Provenance
from kerasrl.export.exporter import export_policy
from kerasrl.export.runtimes import load_model
from kerasrl.networks.critics import Critic, ValueHeads
from kerasrl.networks.policy import Policy
from kerasrl.networks.variables import assign, named_variables, policy_differences
from kerasrl.run.starting.mlagents import read_torch_variables
from kerasrl.settings import NetworkSettings, behavior_from_dict, load_settings, settings_to_dict
from kerasrl.store.mlagents_runs import open_torch_checkpoint, read_torch_file
from tests.networks.examples import EMPTY, ENTITIES, GOAL, VECTOR, random_observations
from tests.store.mlagents.torch_writer import archive, entries

RUNS = ["Balance", "Balance-sac", "Pick", "Recall", "Rescue", "Grid"]
OTHER_IMAGE_ENCODERS = ["Grid-fully_connected", "Grid-resnet"]
SENSOR = "network_body.observation_encoder.processors"
HIDDEN = "network_body._body_endoder"


def import_mlagents(checkpoint, variables, policy, **hyperparameters):
    given = {"trainer_type": "ppo", "network_settings": settings_to_dict(policy.settings)}
    today = behavior_from_dict(given | {"hyperparameters": hyperparameters})
    saved = attrs.evolve(open_torch_checkpoint(checkpoint, "A", today), spec=policy.spec)
    values = read_torch_variables(saved)
    assert not policy_differences(values, variables)
    assign(values, variables)


def policy_of_run(folder):
    name = folder.name.split("-")[0]
    config = yaml.safe_load((folder / "configuration.yaml").read_text(encoding="utf-8"))
    behavior = load_settings({"behaviors": config["behaviors"]}).behaviors[name]
    spec = load_model(folder / f"{name}.onnx").spec
    if name == "Grid":  # A model file does not say which sensor is a goal.
        spec = attrs.evolve(spec, sensors=(spec.sensors[0], GOAL))
    policy = Policy(spec, behavior.network_settings, head=behavior.algorithm.head, seed=0)
    return policy, folder / name / "checkpoint.pt", folder / f"{name}.onnx"


def random_inputs(session, step):
    rng = np.random.default_rng(step)
    inputs = {}
    for node in session.get_inputs():
        values = rng.random((16, *node.shape[1:]), np.float32)
        if node.name == "action_masks":
            values = np.float32(values > 0.3)
            values[:, [0, -1]] = 1
        elif values.ndim == 3:
            values *= rng.random((*values.shape[:2], 1)) < 0.6
        inputs[node.name] = values if values.ndim == 4 or "obs" not in node.name else 2 * values
    return inputs


@pytest.mark.slow
@pytest.mark.parametrize("run", RUNS)
def test_our_export_of_an_imported_run_agrees_with_its_own_model(run, real, tmp_path):
    policy, checkpoint, their_model = policy_of_run(real / "runs" / run)
    import_mlagents(checkpoint, named_variables(policy, "policy"), policy)
    export_policy(
        policy,
        provenance=Provenance(behavior=run, step=0, settings={}),
        onnx_paths=[tmp_path / "ours.onnx"],
        serving_path=tmp_path / "serving",
        keep_versions=None,
    )
    sessions = [onnxruntime.InferenceSession(p) for p in (tmp_path / "ours.onnx", their_model)]
    names = [n.name for n in sessions[1].get_outputs() if n.name.startswith(("determ", "recurr"))]
    memories = [{}, {}]
    for step in range(6):
        inputs = random_inputs(sessions[1], step)
        ours, theirs = (
            dict(zip(names, session.run(names, inputs | memory), strict=True))
            for session, memory in zip(sessions, memories, strict=True)
        )
        if policy.memory_size:
            memories = [{"recurrent_in": outputs["recurrent_out"]} for outputs in (ours, theirs)]
        if policy.squashed:  # Their deterministic output lacks the tanh.
            theirs = {name: np.tanh(value) for name, value in theirs.items()}
        for name in names:
            np.testing.assert_allclose(ours[name], theirs[name], rtol=0, atol=1e-4)


@pytest.mark.parametrize("run", [x for x in RUNS + OTHER_IMAGE_ENCODERS if "Balance" not in x])
def test_imported_probabilities_agree_and_not_just_the_likeliest_choice(run, real):
    policy, checkpoint, their_model = policy_of_run(real / "runs" / run)
    import_mlagents(checkpoint, named_variables(policy, "policy"), policy)
    model = onnx.load(their_model)
    names = [node.input[0] for node in model.graph.node if node.op_type == "ArgMax"]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    inputs = random_inputs(session, 0)
    observations = [inputs[f"obs_{index}"] for index in range(len(policy.spec.sensors))]
    observations = [x.transpose(0, 2, 3, 1) if x.ndim == 4 else x for x in observations]
    memory = inputs["recurrent_in"][:, 0] if policy.memory_size else None
    distribution, _ = policy(observations, inputs["action_masks"], memory)
    for ours, theirs in zip(
        distribution.branches.split(distribution.choice_log_probs()),
        session.run(names, inputs),
        strict=True,
    ):
        np.testing.assert_allclose(np.exp(ours), theirs, rtol=0, atol=1e-5)


def test_a_real_critic_and_normalizer_are_carried_over(real):
    policy, checkpoint, _ = policy_of_run(real / "runs" / "Balance")
    critic = Critic(policy.spec.sensors, policy.settings, ["extrinsic", "gail"], seed=0)
    variables = named_variables(policy, "policy") | named_variables(critic, "critic")
    import_mlagents(checkpoint, variables, policy)

    state = read_torch_file(checkpoint)["Optimizer:critic"]
    mean, squares, count = (
        state[f"{SENSOR}.0.normalizer.{name}"]
        for name in ("running_mean", "running_variance", "normalization_steps")
    )
    observations = random_observations(policy.spec.sensors, 4)
    x = np.clip((observations[0] - mean) / np.sqrt(squares / count), -5, 5)
    for index in (0, 2):
        x = swish(linear(state, f"{HIDDEN}.seq_layers.{index}", x))
    expected = linear(state, "value_heads.value_heads.extrinsic", x)
    values, _ = critic(policy.preprocessor(observations))
    np.testing.assert_allclose(values[:, :1], expected, atol=1e-4)
    assert variables["policy/preprocessor/normalizer_0/count"].numpy() == count


def swish(x):
    return x / (1 + np.exp(-x))


def linear(state, name, x):
    return x @ state[f"{name}.weight"].T + state[f"{name}.bias"]


def layer(name, *shape):
    rng = np.random.default_rng([*name.encode(), *shape])
    weight = rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))
    return {f"{name}.weight": weight, f"{name}.bias": rng.standard_normal(shape[0]) / 4}


def actor(inputs=5):
    state = layer(f"{HIDDEN}.seq_layers.0", 4, inputs)
    return state | layer("action_model._discrete_distribution.branches.0", 3, 4)


def make_policy(sensors=(VECTOR,), **options):
    settings = NetworkSettings(**{"hidden_units": 4, "num_layers": 1} | options)
    return Policy(BehaviorSpec(sensors, ActionSpec(0, (3,))), settings, seed=0)


@pytest.fixture
def load(tmp_path):
    def write_and_import(saved, policy, others=None, **hyperparameters):
        (tmp_path / "checkpoint.pt").write_bytes(archive(entries(saved)))
        variables = named_variables(policy, "policy") | (others or {})
        import_mlagents(tmp_path / "checkpoint.pt", variables, policy, **hyperparameters)

    return write_and_import


@pytest.mark.parametrize(
    ("kind", "shape", "stack", "features"),
    [
        ("nature_cnn", (44, 52, 2), [(32, 8, 4), (64, 4, 2), (64, 3, 1)], 64 * 2 * 3),
        ("match3", (6, 7, 2), [(35, 3, 1), (144, 3, 1)], 144 * 2 * 3),
    ],
)
def test_other_image_encoders_match_a_channels_first_network(load, kind, shape, stack, features):
    sensors = (SensorSpec("camera", shape),)
    (image,) = random_observations(sensors, 1)
    state, x = actor(4) | layer(f"{SENSOR}.0.dense.0", 4, features), image[0].transpose(2, 0, 1)
    for index, (filters, size, stride) in enumerate(stack):
        name = f"{SENSOR}.0.conv_layers.{2 * index}"
        state |= layer(name, filters, len(x), size, size)
        windows = np.lib.stride_tricks.sliding_window_view(x, (size, size), (1, 2))
        x = np.einsum("cyxij,fcij->fyx", windows[:, ::stride, ::stride], state[f"{name}.weight"])
        x += state[f"{name}.bias"][:, None, None]
        x = np.maximum(x, 0.01 * x)
    x = linear(state, f"{SENSOR}.0.dense.0", x.ravel())
    policy = make_policy(sensors, vis_encode_type=kind)
    load({"Policy": state}, policy)
    np.testing.assert_allclose(policy.body.encoder([image])[0], np.maximum(x, 0.01 * x), atol=1e-4)


def test_entities_beside_vectors_read_the_context_first(load):
    context = "network_body.observation_encoder.x_self_encoder.seq_layers.0"
    embedding = f"{SENSOR}.1.self_ent_encoder.seq_layers.0"
    state = actor(5 + 128) | layer(context, 128, 5) | layer(embedding, 128, 128 + 3)
    for part in ("q", "k", "v", "out"):
        state |= layer(f"network_body.observation_encoder.rsa.fc_{part}", 128, 128)
    policy = make_policy((VECTOR, ENTITIES))
    load({"Policy": state}, policy)
    vector, entities = random_observations((VECTOR, ENTITIES), 3)
    repeated = np.repeat(swish(linear(state, context, vector))[:, None], 4, axis=1)
    expected = swish(linear(state, embedding, np.concatenate([repeated, entities], axis=2)))
    encoder = policy.body.encoder.entities
    found = encoder.embeddings[0](entities, encoder.context(vector))
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_goal_network_of_two_layers_beside_an_empty_sensor(load):
    state = layer("action_model._discrete_distribution.branches.0", 3, 4)
    state |= layer(f"{HIDDEN}.layers.0", 4, 2) | {f"{HIDDEN}.layers.2.bias": np.arange(4.0)}
    for index, shape in {0: (4, 2), 2: (4, 4), 5: (16, 4)}.items():
        state |= layer(f"{HIDDEN}.layers.2.hypernet.{index}", *shape)
    for index, size in enumerate((0, 2)):
        state[f"{SENSOR}.{index}.normalizer.normalization_steps"] = np.array(10)
        state[f"{SENSOR}.{index}.normalizer.running_mean"] = np.full(size, 7.0)
        state[f"{SENSOR}.{index}.normalizer.running_variance"] = np.full(size, 41.0)
    policy = make_policy((EMPTY, GOAL), num_layers=2, normalize=True)
    load({"Policy": state}, policy)
    np.testing.assert_array_equal(policy.body.conditioned.bias.numpy(), [0, 1, 2, 3])
    np.testing.assert_array_equal(policy.preprocessor.normalizers[1].variance.numpy(), [4, 4])


@pytest.mark.parametrize(
    ("was_shared", "is_shared", "is_taken"),
    [(True, True, True), (True, False, True), (False, False, True), (False, True, False)],
)
def test_value_heads_go_only_where_their_body_goes(load, was_shared, is_shared, is_taken):
    heads = layer("value_heads.value_heads.extrinsic", 1, 4)
    heads |= layer("value_heads.value_heads.curiosity", 1, 4)
    saved = {"Policy": actor() | (heads if was_shared else {}), "Module:Curiosity": {}}
    saved["Optimizer:critic"] = actor() | heads
    policy = make_policy()
    if is_shared:
        ours = named_variables(ValueHeads(4, ["extrinsic"], seed=0), "critic/heads")
    else:
        ours = named_variables(Critic((VECTOR,), policy.settings, ["extrinsic"], seed=0), "critic")
    load(saved, policy, ours, shared_critic=is_shared)
    assert ours["critic/heads/extrinsic/bias"].numpy().any() == is_taken


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ([1], "holds no policy"),
        ({"Policy": {"a.weight": 1}}, "no dictionary of tensors"),
        ({"Policy": {"network_body.lstm.lstm.bias_ih_l0": np.zeros(4)}}, "incomplete"),
        ({"Policy": actor() | {f"{HIDDEN}.seq_layers.0.bias": np.full(4, np.nan)}}, "diverged"),
    ],
)
def test_other_contents_are_refused(load, saved, message):
    with pytest.raises(ConfigError, match=message):
        load(saved, make_policy())
