"""Each built-in learner under XLA, as users run it, against plain eager calls."""

import pytest

from kerasrl.data.specs import ActionSpec, BehaviorSpec
from kerasrl.learners import protocol
from kerasrl.learners.registry import BUILT_IN_ALGORITHMS
from tests.data.tables import SPEC, Segment, make_table
from tests.learners.bench import Bench, assert_close, behavior
from tests.learners.rewards.examples import write_demo

HYPERPARAMETERS = {
    "ppo": {"buffer_size": 8, "num_epoch": 4},
    "poca": {"buffer_size": 8, "num_epoch": 4},
    "sac": {"steps_per_update": 3, "tau": 0.3},
    "auto": {"steps_per_update": 3, "buffer_init_steps": 0, "critic_units": 8},
    "bc": {"batches_per_epoch": 4},
}


@pytest.mark.slow
@pytest.mark.parametrize("trainer_type", BUILT_IN_ALGORITHMS)
def test_xla_takes_the_steps_that_eager_calls_take(trainer_type, tmp_path):
    spec = BehaviorSpec(SPEC.sensors, ActionSpec(1, (2,)))
    table = make_table([Segment(5, "terminated", group=1), Segment(8, episode=1, group=1)], spec)
    other = {}
    if BUILT_IN_ALGORITHMS[trainer_type].is_offline:
        other["demo_path"] = write_demo(tmp_path / "expert.demo", table, spec)
    settings = behavior(trainer_type, batch_size=8, other=other, **HYPERPARAMETERS[trainer_type])
    assert protocol.prefers_xla(spec.sensors, settings.network_settings)

    compiled, eager = Bench(settings, spec, compiled=True), Bench(settings, spec)

    assert_close(compiled.learn(table), eager.learn(table), atol=1e-4)
    found, expected = (
        {name: value for name, value in bench.values().items() if name.endswith("/m")}
        for bench in (compiled, eager)
    )
    assert_close(found, expected, atol=1e-4)
    assert compiled.learner.optimizers[0].steps.numpy() == 4
