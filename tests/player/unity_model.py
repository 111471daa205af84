"""Checks and runs an ONNX policy the way Unity's runtime feeds it."""

import sys

import numpy as np
import onnx
import onnxruntime

# Operators that both Sentis and Barracuda list. Passing this check is necessary, not sufficient.
OPERATORS = """
Abs Add And ArgMax ArgMin AveragePool BatchNormalization Cast Ceil Clip Concat Constant
ConstantOfShape Conv Cos Div Elu Equal Exp Expand Flatten Floor Gather Gemm GlobalAveragePool
GlobalMaxPool Greater Identity InstanceNormalization LeakyRelu Less Log LogSoftmax LSTM MatMul Max
MaxPool Mean Min Mul Multinomial Neg Not OneHot Or Pad Pow PRelu RandomNormal RandomNormalLike
RandomUniform RandomUniformLike Reciprocal ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
Relu Reshape Selu Shape Sigmoid Sin Slice Softmax Split Sqrt Squeeze Sub Sum Tanh Tile TopK
Transpose Unsqueeze Where Xor
"""
SUPPORTED = set(OPERATORS.split())


def require(condition: bool, complaint: str) -> None:
    if not condition:
        sys.exit(f"player: Unity would reject this model: {complaint}")


class UnityModel:
    def __init__(
        self, path: str, game, sample: bool, *, barracuda: bool = False, sensors=None
    ) -> None:
        model = onnx.load(path)
        onnx.checker.check_model(model)
        opset = next(o.version for o in model.opset_import if o.domain in ("", "ai.onnx"))
        require(7 <= opset <= 15, f"opset {opset}")
        odd = {
            n.op_type
            for n in model.graph.node
            if n.op_type not in SUPPORTED or n.domain not in ("", "ai.onnx")
        }
        require(not odd, f"operators {sorted(odd)}")
        seeded = {n.op_type for n in model.graph.node if any(a.name == "seed" for a in n.attribute)}
        require(not seeded, f"{sorted(seeded)} has a seed, so its noise may repeat")
        transposes = [n for n in model.graph.node if n.op_type == "Transpose"]
        orders = [list(a.ints) for n in transposes for a in n.attribute]
        require(
            not barracuda or [0, 2, 3, 1] not in orders,
            "Barracuda takes Transpose(0,2,3,1) for a change of layout",
        )
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        self.session = onnxruntime.InferenceSession(path, options)
        self.game, self.barracuda = game, barracuda
        self.sensors = sensors or game.sensors  # in the order in which they are fed
        # Package 2.0.1 has no Deterministic Inference.
        self.prefix = "" if sample or barracuda else "deterministic_"
        self.outputs = [o.name for o in self.session.get_outputs()]
        inputs = {i.name: i for i in self.session.get_inputs()}
        self.memory_size = inputs["recurrent_in"].shape[-1] if "recurrent_in" in inputs else 0

        wanted = {f"obs_{k}" for k in range(len(game.sensors))}
        wanted |= {"action_masks"} if game.branches else set()
        wanted |= {"recurrent_in"} if self.memory_size else set()
        require(set(inputs) == wanted, f"inputs {sorted(inputs)}, not {sorted(wanted)}")
        require(all(i.type == "tensor(float)" for i in inputs.values()), "an input is not float32")
        self.constants = {"version_number": [3], "memory_size": [self.memory_size]}
        needed = ["recurrent_out"] if self.memory_size else []
        for kind, sizes in (("continuous", [game.continuous]), ("discrete", list(game.branches))):
            if sum(sizes):
                self.constants[f"{kind}_action_output_shape"] = sizes
                needed += [f"{kind}_actions", f"deterministic_{kind}_actions"]
        missing = {*needed, *self.constants} - {*self.outputs}
        require(not missing, f"no output {sorted(missing)}")

    def run_finished(self, agents: list) -> None:
        """Unity runs a finished agent's row on zeros, and keeps the memory that comes out."""
        if agents and self.memory_size:
            blank = [np.zeros(sensor.shape) for sensor in self.sensors]
            self.decide([(agent, blank, []) for agent in agents])

    def decide(self, waiting: list) -> list:
        """Actions for [(agent, observations, forbidden)]."""
        agents, values, masks = zip(*waiting, strict=False)
        feed = {}
        for k, sensor in enumerate(self.sensors):
            batch = np.array([v[k] for v in values], np.float32)
            if len(sensor.shape) == 3:
                batch = batch.transpose(0, 3, 1, 2) / 255
            elif len(sensor.shape) == 2 and self.barracuda:
                # As BufferSensor's flat buffer lands in a channels-last tensor.
                batch = batch.reshape(-1, *sensor.shape[::-1]).transpose(0, 2, 1).copy()
            feed[f"obs_{k}"] = batch
        if size := sum(self.game.branches):
            feed["action_masks"] = 1 - np.array([m or [False] * size for m in masks], np.float32)
        if self.memory_size:
            blank = np.zeros((1, self.memory_size), np.float32)
            feed["recurrent_in"] = np.array(
                [blank if a.memory is None else a.memory for a in agents]
            )
        out = dict(zip(self.outputs, self.session.run(None, feed), strict=False))
        for name, value in self.constants.items():
            require(
                out[name].dtype == np.float32 and list(out[name].flat) == value,
                f"{name} is {out[name]!r}",
            )
        for name in {"discrete_actions", "deterministic_discrete_actions"} & out.keys():
            require(
                out[name].dtype.kind == "i" and out[name].ndim == 2,
                f"{name} is not integer [batch, branches]",
            )
        require(
            "recurrent_out" not in out or out["recurrent_out"].ndim == 3,
            "recurrent_out is not [batch, 1, size]",
        )
        for agent, memory in zip(agents, out.get("recurrent_out", ()), strict=False):
            agent.memory = memory.reshape(1, -1)
        none = np.zeros((len(agents), 0))
        continuous = out.get(self.prefix + "continuous_actions", none).reshape(len(agents), -1)
        discrete = out.get(self.prefix + "discrete_actions", none).reshape(len(agents), -1)
        return list(zip(continuous.tolist(), discrete.astype(int).tolist(), strict=False))
