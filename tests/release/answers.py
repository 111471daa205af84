"""Reads stored models and checkpoints, in one way for recording and for comparing."""

import numpy as np
import onnxruntime
import tensorflow as tf

import kerasrl

# Each behavior's run, in `project/runs.tar.xz`.
RUNS = {"Duelist": "arena", "Glider": "arena", "Pick": "entities", "Grid": "camera"}


def act(model, behavior, inputs):
    """The actions of one episode, [steps, values], so that later ones depend on the memory."""
    policy = kerasrl.load_policy(model, behavior=behavior)
    sensors = [inputs[f"{behavior}/{sensor.name}"] for sensor in policy.spec.sensors]
    names = [sensor.name for sensor in policy.spec.sensors]
    rows = []
    for values in zip(*sensors, strict=True):
        is_native = RUNS[behavior] == "arena"
        action = policy.act(dict(zip(names, values, strict=True)) if is_native else list(values))
        rows.append(np.concatenate([np.ravel(part) for part in action]))
    return np.array(rows)


def camera_memory(model, inputs):
    """The memory that Grid's ONNX file gives for each image, fed as Unity feeds it."""
    images = inputs["Grid/camera"].transpose(0, 3, 1, 2) / np.float32(255)
    feeds = {
        "obs_0": images,
        "obs_1": inputs["Grid/goal"],
        "action_masks": np.ones((len(images), 5), "float32"),
        "recurrent_in": np.full((len(images), 1, 8), 0.5, "float32"),
    }
    return onnxruntime.InferenceSession(model).run(["recurrent_out"], feeds)[0]


def ask_yard(policy, behavior, *, values=False):
    """A policy of `runs/yard` over one episode: its likeliest actions and odds, or its values."""
    rng, rows = np.random.default_rng(0), []
    policy.reset()
    for stamp in range(40, 240, 40):
        observation = {"readings": np.float32([stamp, *rng.uniform(-2, 6, 2)])}
        if behavior == "Looker":
            observation["view"] = rng.integers(0, 256, (20, 20, 3), np.uint8)
        if values:
            parts = [policy.values(observation)]
        elif behavior in ("Looker", "Glider"):
            parts = []
        else:
            parts = [policy.distribution(observation).probabilities]
        action = policy.act(observation)
        parts += action if isinstance(action, tuple) else [action]
        rows.append(np.concatenate([np.ravel(part) for part in parts]))
    return np.array(rows)


def checkpoints(run):
    return {path.parent for path in run.glob("*/*/checkpoint.json")}


def read_variables(checkpoint):
    """Each variable's bytes, by its name. A migration may rename them, but must lose none."""
    reader = tf.train.load_checkpoint(str(checkpoint / "variables"))
    names = [name for name in reader.get_variable_to_shape_map() if "OBJECT_GRAPH" not in name]
    return {name: np.asarray(reader.get_tensor(name)).tobytes() for name in names}
