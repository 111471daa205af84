"""A run without a game or a network: the test says what each rollout holds."""

import types

import attrs
import numpy as np

from kerasrl.data.scores import ScoreHistory, estimate_mean
from kerasrl.data.specs import ActionSpec, BehaviorSpec, SensorSpec, TeamKey
from kerasrl.rollout.requests import Rollout
from kerasrl.run.diagnosis.findings import Findings
from kerasrl.run.diagnosis.watch import Diagnosis
from kerasrl.settings import load_settings
from kerasrl.store.saves import SavedRun
from tests.data.tables import Segment, make_table
from tests.run.contests import episodes

STEPS = 1000  # in a rollout
EYES = SensorSpec("eyes", (3,))


class Learner:
    def __init__(self, name, settings, first_step):
        self.name, self.settings = name, settings
        self.step = self.first_step = first_step
        self.updates = 0

    @property
    def is_training(self):
        return not self.settings.frozen and self.step < self.settings.max_steps


class Stream:
    """Healthy, unless told otherwise. `behavior` holds the settings of every listed behavior."""

    def __init__(
        self,
        behavior=None,
        *,
        sensors=(EYES,),
        teams=(("A", 0),),
        listed=None,
        first_step=0,
        package=None,
        **run,
    ):
        keys = [TeamKey(*team) for team in teams]
        names = [key.behavior for key in keys]
        behavior = {"trainer_type": "ppo"} | (behavior or {})
        config = {"behaviors": dict.fromkeys(listed or names, behavior), **run}
        settings = load_settings(config, may_use_editor=True)
        self.spec = BehaviorSpec(sensors, ActionSpec(1), package_version=package)
        self.findings, self.best, self.opponents = Findings(), None, set()
        self.history = ScoreHistory()
        self.diagnosis = Diagnosis(
            settings,
            self.findings,
            types.SimpleNamespace(best=lambda _: self.best),
            SavedRun({}, {}),
            is_opponent=lambda key: key.behavior in self.opponents,
            history=lambda _: self.history,
        )
        self.diagnosis.meet(
            Rollout(new_teams=dict.fromkeys(keys, self.spec), new_agents=dict.fromkeys(keys, 8))
        )
        self.learners = {x: Learner(x, settings.behaviors[x], first_step) for x in names}
        for learner in self.learners.values():
            self.diagnosis.add_learner(learner, self.spec, {})

    def play(self, steps, name="A", *, ended=None, lasting=None, sees=None, **columns):
        """`sees` changes the observations in place, and `columns` replace those of the rows."""
        learner = self.learners[name]
        for _ in range(steps // STEPS):
            table = make_table([Segment(STEPS, "truncated")], self.spec, seed=learner.step)
            given = {"rewards": 0.1, "group_rewards": 0} | columns
            filled = {key: np.resize(np.float32(x), STEPS + 1) for key, x in given.items()}
            table = attrs.evolve(table, rows=attrs.evolve(table.rows, **filled))
            if sees:
                sees(*table.rows.observations)
            results = ended or episodes([0], lengths=20)
            self.diagnosis.look(
                Rollout(
                    trajectories={name: table},
                    episodes={} if lasting else {name: results},
                    under_way={TeamKey(name): episodes([0] * len(lasting), lengths=lasting)}
                    if lasting
                    else {},
                    decisions={TeamKey(name): STEPS},
                )
            )
            learner.step += STEPS * learner.is_training
            learner.updates += 1

    def stop(self):
        self.diagnosis.look(Rollout(editor_stopped=True))

    def score(self, *batches):
        """Each batch holds the rewards of one summary's episodes. The best is saved."""
        for rewards in batches:
            self.play(STEPS, ended=episodes(rewards))
            mean = float(np.mean(rewards))
            if self.best is None or mean >= self.best.reward:
                self.best = types.SimpleNamespace(step=self.learners["A"].step, reward=mean)
            score = estimate_mean(rewards)
            self.history.start = self.history.start or score
            self.history.add(self.learners["A"].step, score)
            self.diagnosis.look(Rollout())
