"""Learners without workers, fed with tables, and able to take their steps eagerly."""

from concurrent.futures import Future

import attrs
import numpy as np
import tensorflow as tf

from kerasrl.data.specs import SensorSpec
from kerasrl.learners.protocol import LearnerSetup
from kerasrl.learners.rewards.streams import RewardStreams
from kerasrl.networks.compiled import LoopResult
from kerasrl.networks.policy import Policy
from kerasrl.networks.variables import named_variables
from kerasrl.settings import behavior_from_dict
from kerasrl.system.background import Executor
from tests.data.tables import SPEC

MEMORY = {"memory": {"memory_size": 4, "sequence_length": 3}}
ONE_UNIT = {"hidden_units": 1, "activation": "relu"}
PLACE = SensorSpec("place", (1,))


def behavior(trainer_type, network=None, *, gamma=0.9, other=None, **hyperparameters):
    return behavior_from_dict(
        {
            "trainer_type": trainer_type,
            "hyperparameters": hyperparameters,
            "network_settings": {"hidden_units": 8, "num_layers": 1} | (network or {}),
            "reward_signals": {"extrinsic": {"gamma": gamma}},
        }
        | (other or {})
    )


class InlineExecutor(Executor):
    """Runs each job and callback at once."""

    def submit(self, function, *args):
        job = Future()
        job.set_result(function(*args))
        return job

    def add_callback(self, callback, *, after=None):
        callback()


def make_setup(settings, spec=SPEC, kind=LearnerSetup, **fields):
    fields.setdefault("background", InlineExecutor("test"))
    policy = Policy(spec, settings.network_settings, head=settings.algorithm.head, seed=1)
    return kind(policy=policy, settings=settings, rng=np.random.default_rng(1), **fields)


def make_streams(setup):
    signals = setup.settings.reward_signals
    return RewardStreams(signals, setup.policy, setup.load_expert, setup.statistics, seed=1)


def set_layer(layer, kernel, bias):
    layer.set_weights([np.full(layer.kernel.shape, kernel), np.full(layer.bias.shape, bias)])


class EagerLoop:
    """What a MinibatchLoop stands for: one plain call after another."""

    def __init__(self, step):
        self._step = step
        self.is_prepared = False

    def prepare(self, gather, constants):
        if not self.is_prepared:
            gather(slice(0, 1))  # Keeps the random numbers in step with the real loop's.
        self.is_prepared = True

    def run(self, count, gather, constants):
        block = gather(slice(0, count))
        each = [
            self._step(tf.nest.map_structure(lambda x, i=i: x[i], block), constants)
            for i in range(count)
        ]
        return LoopResult(count, {tag: np.mean([x[tag] for x in each]) for tag in each[0]})


@attrs.frozen(eq=False, kw_only=True)
class EagerSetup(LearnerSetup):
    """Each minibatch passes through `intercept`, which may drop its step by returning None."""

    intercept: object

    def compile(self, step, **_):
        def intercepted(batch, constants):
            batch = self.intercept(batch)
            if batch is None:
                return {}
            return step(*tf.nest.map_structure(tf.constant, (batch, constants)))

        return EagerLoop(intercepted)


class Bench:
    def __init__(
        self, settings, spec=SPEC, *, compiled=False, intercept=lambda batch: batch, **fields
    ):
        eager = {} if compiled else {"kind": EagerSetup, "intercept": intercept}
        self.setup = make_setup(settings, spec, **eager, **fields)
        self.policy = self.setup.policy
        self.learner = self.setup.settings.algorithm.make_learner(self.setup)
        self.variables = named_variables(self.policy, "policy") | self.learner.variables()

    def learn(self, table, step=0):
        """Returns the metrics."""
        self.learner.store(table)
        self.learner.learn(step)
        return dict(self.setup.statistics.summarize("", step, 0.0, True).scalars)

    def values(self):
        return {name: variable.numpy() for name, variable in self.variables.items()}

    def first_gradients(self, optimizer):
        """After one step, Adam's first moment is a tenth of the gradient."""
        return {name: 10 * value for name, value in self.moments(optimizer).items()}

    def assert_first_gradients(self, expected):
        """Of some variables, each named as its optimizer and then itself."""
        assert_close({x: 10 * self.variables[f"{x}/m"].numpy() for x in expected}, expected)

    def moments(self, optimizer):
        """Steadier than weights, which Adam moves at its full rate even for rounding errors."""
        return {
            name.removeprefix(f"{optimizer}/").removesuffix("/m"): value
            for name, value in self.values().items()
            if name.startswith(f"{optimizer}/") and name.endswith("/m")
        }


def spoil_padding(batch):
    """Fills the padded rows of every float array with garbage."""
    valid = batch.steps.valid if hasattr(batch, "steps") else batch.valid
    rng = np.random.default_rng(0)
    assert not valid.all()

    def spoil(array):
        if array is valid or array.dtype != np.float32 or array.shape[:1] != valid.shape:
            return array
        array = array.copy()
        array[valid == 0] = rng.uniform(1, 9, array[valid == 0].shape)
        return array

    return tf.nest.map_structure(spoil, batch)


def assert_close(found, expected, *, atol=1e-5):
    """Of two mappings with the same keys."""
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, rtol=1e-3, atol=atol, err_msg=name)
