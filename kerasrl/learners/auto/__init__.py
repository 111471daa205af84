"""`trainer_type: auto`, the learner that has nothing to tune.

This file declares it, and imports no TensorFlow. `update.py` has the gradient step.
"""

from typing import TYPE_CHECKING

from kerasrl.learners.algorithm import Algorithm
from kerasrl.learners.auto.pace import DEFAULTS, own_timing
from kerasrl.learners.auto.proposal import PROPOSAL
from kerasrl.learners.auto.settings import AutoSettings, doubts
from kerasrl.learners.auto.state import STATE

if TYPE_CHECKING:
    from kerasrl.learners.protocol import Learner, LearnerSetup
    from kerasrl.learners.value_functions import ValueFunction


def _make_learner(setup: "LearnerSetup") -> "Learner":
    from kerasrl.learners.auto.learner import Auto

    return Auto(setup)


def _make_values(setup: "LearnerSetup") -> "ValueFunction":
    from kerasrl.learners.auto.learner import AutoValues

    return AutoValues(setup)


AUTO = Algorithm(
    name="auto",
    settings=AutoSettings,
    make_learner=_make_learner,
    make_value_function=_make_values,
    head="tempered",
    state=STATE,
    doubts=doubts,
    defaults=DEFAULTS,
    pace=own_timing,
    proposal=PROPOSAL,
    shares_hyperparameters=False,
    always_normalizes=True,
    scales_rewards=True,
    credits_groups=True,
    searches_when_stuck=True,
    learns_during_play=True,
    needs_teammates=True,
    segment_length=8,
    announces_plateau=True,
)
