"""A tiny policy graph whose outputs can be worked out on paper, and a request that uses it."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from kerasrl.rollout.requests import BehaviorPlan, RolloutRequest, TeamRequest, Weights


def make_graph(spec, memory_size=0):
    """With s = (obs_0 - mean) @ kernel, [N, 1], for a behavior with at most one branch:

    continuous = s + gaussian_noise, and the environment gets twice that;
    discrete = argmax(gumbel_noise + 1000 * action_masks);
    every log-probability and the entropy are s; next_memory = memory + s.
    """
    size, choices = spec.actions.continuous_size, spec.actions.num_choices
    (width,) = spec.sensors[0].shape
    inputs = {"obs_0": ["n", width], "mean": [width], "kernel": [width, 1]}
    outputs = {"log_probs": ["n", size + bool(choices)], "entropy": ["n"]}
    constants = {"ones": np.ones((1, size + bool(choices))), "thousand": np.array(1000.0)}
    node = helper.make_node
    nodes = [
        node("Sub", ["obs_0", "mean"], ["centered"]),
        node("MatMul", ["centered", "kernel"], ["s"]),
        node("Mul", ["s", "ones"], ["log_probs"]),
        node("ReduceSum", ["s"], ["entropy"], axes=[1], keepdims=0),
    ]
    if size:
        inputs["gaussian_noise"] = outputs["continuous"] = outputs["env_continuous"] = ["n", size]
        nodes.append(node("Add", ["s", "gaussian_noise"], ["continuous"]))
        nodes.append(node("Add", ["continuous", "continuous"], ["env_continuous"]))
    if choices:
        inputs["gumbel_noise"] = inputs["action_masks"] = ["n", choices]
        outputs["discrete"] = ["n", 1]
        nodes.append(node("Mul", ["action_masks", "thousand"], ["bonus"]))
        nodes.append(node("Add", ["bonus", "gumbel_noise"], ["scores"]))
        nodes.append(node("ArgMax", ["scores"], ["best"], axis=1))
        nodes.append(node("Cast", ["best"], ["discrete"], to=TensorProto.INT32))
    if memory_size:
        inputs["memory"] = outputs["next_memory"] = ["n", memory_size]
        nodes.append(node("Add", ["memory", "s"], ["next_memory"]))

    def declare(shapes):
        kinds = {"discrete": TensorProto.INT32}
        return [
            helper.make_tensor_value_info(name, kinds.get(name, TensorProto.FLOAT), shape)
            for name, shape in shapes.items()
        ]

    tensors = [numpy_helper.from_array(v.astype(np.float32), k) for k, v in constants.items()]
    graph = helper.make_graph(nodes, "policy", declare(inputs), declare(outputs), tensors)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)], ir_version=6)
    return model.SerializeToString()


def make_team_request(spec, *, gain=1.0, mean=0.0, version=0, **options):
    """Makes s = gain * (the observation's first value - mean)."""
    (width,) = spec.sensors[0].shape
    kernel = np.zeros((width, 1), np.float32)
    kernel[0] = gain
    return TeamRequest(
        weights=Weights({"kernel": kernel}, version),
        normalizer=Weights({"mean": np.full(width, mean, np.float32)}),
        **options,
    )


def make_request(teams, *, memory_size=0, time_horizon=1000, max_decisions=100, **plan):
    """A request for a mapping of team keys to specs."""
    return RolloutRequest(
        plans={
            key.behavior: BehaviorPlan(
                graph=make_graph(spec, memory_size),
                memory_size=memory_size,
                time_horizon=time_horizon,
                **plan,
            )
            for key, spec in teams.items()
        },
        teams={key: make_team_request(spec) for key, spec in teams.items()},
        max_decisions=max_decisions,
    )
