"""Runs a behavior's graph in onnxruntime, under weights that keep changing."""

import functools
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import onnx
import onnxruntime

from kerasrl.data.alignment import in_order_of
from kerasrl.data.specs import BehaviorSpec
from kerasrl.errors import EnvError
from kerasrl.rollout.choices import Choices, Noise
from kerasrl.rollout.requests import BehaviorPlan, Weights

_DISCRETE = Choices._fields.index("discrete")


class GraphPolicy:
    """The ActingPolicy of a team in training.

    The session reads its weights from arrays that we own, so new weights cost one copy and
    nothing per call. Constant weights make large products twice as fast, but need a new session,
    which is built for weights that last. That is decided by counting calls, never by the clock:
    the two kinds of session may round differently, and a seed must fix the run.
    """

    def __init__(
        self, behavior: str, spec: BehaviorSpec, plan: BehaviorPlan, rng: np.random.Generator
    ) -> None:
        self.twin = functools.partial(GraphPolicy, behavior, spec, plan, rng)
        """Makes another policy of this graph, for other weights."""
        self.spec, self.memory_size = plan.spec or spec, plan.memory_size
        spec = in_order_of(self.spec, spec)
        self._graph = plan.graph
        graph = onnx.load_from_string(plan.graph).graph
        _check_fit(behavior, spec, graph)
        self._inputs = {value.name for value in graph.input}
        outputs = {value.name for value in graph.output}
        self._outputs = [name for name in Choices._fields if name in outputs]
        self._sensors = [
            (index, f"obs_{index}")
            for index in range(len(spec.sensors))
            if f"obs_{index}" in self._inputs
        ]
        self._num_choices = spec.actions.num_choices
        self._noises = [
            (name, Noise((lambda size: np.zeros(size)) if plan.deterministic else draw, width))
            for name, draw, width in (
                ("gaussian_noise", rng.standard_normal, spec.actions.continuous_size),
                ("gumbel_noise", rng.gumbel, self._num_choices),
            )
            if name in self._inputs
        ]
        size = spec.actions.continuous_size
        self._noise_columns = {"gaussian_noise": slice(size), "gumbel_noise": slice(size, None)}
        # The places of the absent outputs, which are filled with columns of width 0.
        self._absent = [i for i, name in enumerate(Choices._fields) if name not in outputs]
        self._nothing = np.empty((0, 0), np.float32)
        self._all_allowed = np.empty((0, self._num_choices), np.float32)

        self._weights: Weights | None = None
        self._normalizer: Weights | None = None
        self._arrays: dict[str, np.ndarray] = {}
        self._weight_names: Collection[str] = ()
        self._changeable: _BoundGraph | None = None
        self._session: _BoundGraph | None = None
        self._calls = 0  # under the present weights
        self._calls_until_constant = 0

    def load(self, weights: Weights, normalizer: Weights) -> None:
        if normalizer is not self._normalizer:
            self._normalizer = normalizer
            self._copy_in(normalizer.arrays)
        if weights is not self._weights:
            self._weights, self._weight_names = weights, weights.arrays.keys()
            self._copy_in(weights.arrays)
            payback = _calls_to_pay_back(weights)
            # Weights will probably last as long as the ones before them did.
            self._calls_until_constant = 0 if self._calls >= payback else payback
            self._calls, self._session = 0, self._changeable

    def choose(
        self,
        count: int,
        observations: Sequence[np.ndarray],
        action_masks: np.ndarray | None,
        memory: np.ndarray | None,
        noise: np.ndarray | None = None,
    ) -> Choices:
        """Decides for `count` agents. `noise` takes the place of a fresh `draw_noise`."""
        if self._calls == self._calls_until_constant:
            self._session = _BoundGraph(self._graph, self._arrays, constant=self._weight_names)
        elif self._session is None:
            self._session = self._changeable = _BoundGraph(self._graph, self._arrays, constant=())
        self._calls += 1
        if count != len(self._nothing):
            self._nothing = np.empty((count, 0), np.float32)
            self._all_allowed = np.ones((count, self._num_choices), np.float32)

        feed = {name: observations[index] for index, name in self._sensors}
        for name, fresh in self._noises:
            feed[name] = fresh.take(count) if noise is None else noise[:, self._noise_columns[name]]
        if self._num_choices:
            feed["action_masks"] = (
                self._all_allowed if action_masks is None else action_masks.astype(np.float32)
            )
        if memory is not None:
            feed["memory"] = memory

        outputs = self._session.run(self._outputs, feed)
        for index in self._absent:
            outputs.insert(index, self._nothing)
        if not self._num_choices:
            outputs[_DISCRETE] = self._nothing.view(np.int32)
        return Choices(*outputs)

    def draw_noise(self, count: int) -> np.ndarray:
        """Returns [count, K + C]: normal for continuous actions, then Gumbel for choices."""
        return np.hstack([noise.take(count) for _, noise in self._noises])

    def catch_up(self) -> None:
        """Draws the next decision's noise, which for wide branches takes long."""
        for _, noise in self._noises:
            noise.stock_up(len(self._nothing))

    def _copy_in(self, arrays: Mapping[str, np.ndarray]) -> None:
        for name, array in arrays.items():
            if name in self._arrays:
                self._arrays[name][...] = array
            elif name in self._inputs:
                self._arrays[name] = np.array(array, order="C")


class _BoundGraph:
    """A session that sees later writes to `arrays`, except to those named in `constant`."""

    def __init__(
        self, graph: bytes, arrays: Mapping[str, np.ndarray], *, constant: Collection[str]
    ) -> None:
        model = onnx.load_from_string(graph)
        # From IR version 4 on, an initializer that is also an input is never folded or packed.
        model.ir_version = max(model.ir_version, 4)
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(array, name) for name, array in arrays.items()
        )
        for index in reversed(range(len(model.graph.input))):
            if model.graph.input[index].name in constant:
                del model.graph.input[index]

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.log_severity_level = 3  # it would warn of each initializer that is an input
        self._shared = {  # must live as long as the session
            name: onnxruntime.OrtValue.ortvalue_from_numpy(array)
            for name, array in arrays.items()
            if name not in constant
        }
        for name, value in self._shared.items():
            options.add_initializer(name, value)
        self.run = onnxruntime.InferenceSession(
            model.SerializeToString(), options, providers=["CPUExecutionProvider"]
        ).run


def _calls_to_pay_back(weights: Weights) -> int:
    """Returns after how many calls constant weights have saved their session's set-up time.

    Measured on dense networks: about 2,500 calls at 5,000 weights, 200 at 70,000 and 120 at
    650,000.
    """
    return 100 + 12_000_000 // max(1, sum(array.size for array in weights.arrays.values()))


def _check_fit(behavior: str, spec: BehaviorSpec, graph: onnx.GraphProto) -> None:
    """Refuses a game whose sensors or actions differ from the graph's, as another build's may."""
    taken = {
        value.name: (
            [axis.dim_value for axis in value.type.tensor_type.shape.dim[1:]],
            onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type).name,
        )
        for value in graph.input
        if value.name in ("action_masks", "gaussian_noise") or value.name.startswith("obs_")
    }
    given = {
        f"obs_{index}": (list(sensor.shape), str(sensor.dtype))
        for index, sensor in enumerate(spec.sensors)
        if 0 not in sensor.shape
    }
    if spec.actions.num_choices:
        given["action_masks"] = ([spec.actions.num_choices], "float32")
    if spec.actions.continuous_size:
        given["gaussian_noise"] = ([spec.actions.continuous_size], "float32")
    for name in sorted(taken.keys() | given.keys()):
        if taken.get(name) != given.get(name):
            raise EnvError(
                f"Behavior {behavior!r} now has {spec.describe()}, which does not fit its policy: "
                f"the input {name} takes {taken.get(name)}, not {given.get(name)}. Use one build "
                "of the game for the whole run, or start a new run."
            )
