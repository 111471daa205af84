import numpy as np
import pytest

from kerasrl.data.specs import ActionSpec, BehaviorSpec
from kerasrl.learners.cloning import Cloning
from kerasrl.networks.compiled import LoopResult
from tests.learners.rewards.examples import (
    SPEC,
    experience,
    make_setup,
    reported,
    with_rows,
    write_demo,
)


class LoopSpy:
    """Takes the place of the compiled loop, and notes what it would have been given."""

    def __init__(self):
        self.calls = []

    def run(self, count, gather, rate):
        steps, _ = gather(slice(0, count))
        self.calls.append((*steps.valid.shape, float(rate)))
        return LoopResult(count, {})


def make_cloning(demo, spec=SPEC, trainer_type="ppo", rate=0.01, **settings):
    setup = make_setup(
        spec,
        trainer_type=trainer_type,
        hyperparameters={"batch_size": 10, "learning_rate": rate},
        behavioral_cloning={"demo_path": demo, **settings},
    )
    return Cloning(setup, setup.settings.behavioral_cloning), setup


# The demonstration has 32 steps. Expected: minibatches, their size, and the learning rate.
@pytest.mark.parametrize(
    ("settings", "step", "times", "expected"),
    [
        pytest.param({}, 10**9, 1, (3 * 3, 10, 0.01), id="3 epochs at the trainer's batch size"),
        pytest.param({}, 0, 4, (4 * 3 * 3, 10, 0.01), id="once for each of SAC's steps"),
        pytest.param({"batch_size": 99, "num_epoch": 2}, 0, 1, (2, 32, 0.01), id="small demo"),
        pytest.param({"samples_per_update": 25}, 0, 1, (3 * 2, 10, 0.01), id="cap"),
        pytest.param({"samples_per_update": 4}, 0, 1, (3, 10, 0.01), id="cap below a minibatch"),
        pytest.param({"strength": 0.5, "steps": 100}, 75, 1, (9, 10, 0.00125), id="fading"),
        pytest.param({"steps": 100}, 100, 1, None, id="over"),
    ],
)
def test_how_much_one_update_clones(tmp_path, settings, step, times, expected):
    cloning, _ = make_cloning(write_demo(tmp_path / "a.demo", experience()), **settings)
    cloning._loop = spy = LoopSpy()

    cloning.update(step, times)

    assert spy.calls == ([pytest.approx(expected)] if expected else [])


@pytest.mark.slow
@pytest.mark.usefixtures("without_xla")
@pytest.mark.parametrize("trainer_type", ["ppo", "sac"])
def test_the_policy_comes_to_act_as_recorded_in_the_environments_units(tmp_path, trainer_type):
    spec = BehaviorSpec(SPEC.sensors, ActionSpec(1, (3,), low=(2.0,), high=(10.0,)))
    table = experience(spec, choice=2)
    table = with_rows(table, continuous_actions=np.full((len(table.rows), 1), 8, np.float32))
    demo = write_demo(tmp_path / "a.demo", table, spec)
    cloning, setup = make_cloning(demo, spec, trainer_type, num_epoch=200)

    cloning.update(0)
    reported(setup)
    cloning.update(0)

    distribution, _ = setup.policy(table.rows[table.is_step].observations)
    actions, _ = distribution.sample_continuous(0.0)
    np.testing.assert_allclose(setup.policy.to_environment(actions), 8, atol=0.2)
    assert (np.argmax(distribution.logits[0], axis=1) == 2).all()
    assert np.max(distribution.log_std) < -1
    assert reported(setup)["Losses/Pretraining Loss"] < 0.05
