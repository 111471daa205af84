"""What has to be compiled or converted is no larger for many discrete branches than for few."""

import numpy as np
import onnx
import pytest
import tensorflow as tf

from kerasrl.data.specs import ActionSpec, BehaviorSpec
from kerasrl.export.acting_graph import ActingGraph
from kerasrl.learners.auto.update import _with_each_choice
from kerasrl.networks.compiled import MinibatchLoop
from kerasrl.networks.distributions import Branches
from tests.data.tables import make_table
from tests.learners.bench import PLACE, behavior, make_setup
from tests.learners.kernels import operations
from tests.learners.test_gpu_kernels import CLONING, REPLAY, SEGMENTS, SIZES, MadeUpExpert

# Up to six branches have operations of their own, so the few are nine.
FEW, MANY = (BehaviorSpec((PLACE,), ActionSpec(0, (2, 3, 4) * times)) for times in (3, 34))
CURIOUS = {"reward_signals": {"extrinsic": {}, "curiosity": {}}}
LEARNERS = {
    "ppo": behavior("ppo", other=CLONING | CURIOUS, **SIZES),
    "poca": behavior("poca", **SIZES),
    "sac": behavior("sac", **REPLAY),
    "auto": behavior("auto", other=CLONING, **REPLAY),
    "bc": behavior("bc", other={"demo_path": "made up"}, batch_size=6),
}


@pytest.mark.slow
@pytest.mark.usefixtures("without_xla")
@pytest.mark.parametrize("name", LEARNERS)
def test_an_update_has_as_many_operations(name, monkeypatch):
    def count_operations(spec):
        loops = set()

        def skip_steps(loop, *_):
            loops.add(loop._function)
            return np.zeros(loop._function.output_shapes)

        monkeypatch.setattr(MinibatchLoop, "_call", skip_steps)
        settings = LEARNERS[name]
        learner = settings.algorithm.make_learner(make_setup(settings, spec, MadeUpExpert))
        learner.store(make_table(SEGMENTS, spec))
        learner.learn(0)
        return sum(len(operations(loop)) for loop in loops)

    # TensorFlow spells a constant in another way from 1,000 numbers on.
    assert 0 < count_operations(MANY) < 1.05 * count_operations(FEW)


def test_the_workers_graph_has_as_many_nodes():
    graphs = (ActingGraph(make_setup(behavior("ppo"), spec).policy) for spec in (FEW, MANY))
    few, many = (len(onnx.load_from_string(graph.onnx).graph.node) for graph in graphs)
    assert many == few


def test_auto_rates_each_choice_with_the_other_branches_held():
    # One critic, one row, one bin. The state is worth 1,000, and the action is (1, 0).
    worths = tf.reshape([1.0, 2, 10, 20, 30], [1, 1, 5, 1])
    joint = tf.fill([1, 1, 1], 1000.0 + 2 + 10)

    each = _with_each_choice(joint, worths, tf.constant([[1, 0]]), Branches([2, 3]))

    assert each.numpy().ravel().tolist() == [1011, 1012, 1012, 1022, 1032]
