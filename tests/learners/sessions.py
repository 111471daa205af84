"""A trainer with real workers in this process, and nothing on disk."""

import attrs
import numpy as np

from kerasrl.envs.protocol import EnvRecipe
from kerasrl.learners.protocol import DemonstrationCache
from kerasrl.rollout.pool import open_environment
from kerasrl.rollout.requests import RolloutRequest
from kerasrl.rollout.worker import Worker
from kerasrl.run.trainer import Trainer
from kerasrl.settings import EnvSettings

COPIES = 8


class UnitySensors:
    """Makes sensors named "goal" and "entities" just that, which no Gymnasium space can say."""

    def __init__(self, environment):
        self._environment = environment
        self._spec = None

    def __getattr__(self, name):
        return getattr(self._environment, name)

    def run(self, controller):
        self._controller = controller
        self._environment.run(self)

    def decide(self, exchange):
        return self._controller.decide(self._exchange)

    def observe(self, exchange):
        records = {key: self._relabel(records) for key, records in exchange.records.items()}
        self._exchange = exchange._replace(records=records)
        return self._controller.observe(self._exchange)

    def _relabel(self, records):
        self._spec = self._spec or attrs.evolve(
            records.spec, sensors=tuple(map(_as_in_unity, records.spec.sensors))
        )
        pairs = zip(records.observations, self._spec.sensors, strict=True)
        observations = tuple(values.reshape(-1, *sensor.shape) for values, sensor in pairs)
        return records._replace(spec=self._spec, observations=observations)


def _as_in_unity(sensor):
    shape = sensor.native.shape if sensor.name == "entities" else sensor.shape
    return attrs.evolve(sensor, shape=shape, is_goal=sensor.name == "goal", native=None)


class Session:
    def __init__(self, task, settings, *, seed=1, workers=1):
        self._task, self._seed = task, seed
        self._workers = [self._start_worker(index) for index in range(workers)]
        ((self._key, spec),) = self._workers[0].collect(RolloutRequest()).new_teams.items()
        self.trainer = Trainer(
            self._key.behavior,
            spec,
            settings,
            seed=seed,
            learns=True,
            demonstrations=DemonstrationCache(),
            should_stop=lambda: False,
        )
        self._plans = {self._key.behavior: self.trainer.plan()}

    def collect(self):
        """One rollout of each worker, all under the same request. Returns their tables."""
        name, trainer = self._key.behavior, self.trainer
        request = RolloutRequest(
            plans=self._plans,
            teams={self._key: trainer.team_request()},
            step_budgets={name: trainer.step_budget(len(self._workers), threaded=False)},
        )
        rollouts = [worker.collect(request) for worker in self._workers]
        for rollout in rollouts:
            trainer.take_experience(rollout.trajectories[name], rollout.policy_versions[name])
            trainer.learn()
        return [rollout.trajectories[name] for rollout in rollouts]

    def train(self):
        while self.trainer.is_training:
            self.collect()
        return self

    def score(self):
        """The mean return of the likeliest actions, in a new game."""
        name = self._key.behavior
        request = RolloutRequest(
            plans={name: attrs.evolve(self._plans[name], deterministic=True)},
            teams={self._key: attrs.evolve(self.trainer.team_request(), record=False)},
            max_decisions=512,
        )
        return np.mean(self._start_worker(99).collect(request).episodes[name].rewards)

    def metrics(self):
        self.trainer.catch_up()
        return self.trainer.summarize(self.trainer.step, 0.0).scalars

    def _start_worker(self, index):
        seed = 100 * self._seed + index
        settings = EnvSettings(env_path="gym:Task", num_areas=COPIES)
        recipe = EnvRecipe(settings=settings, worker_id=index, seed=seed, factory=self._task)
        environment = UnitySensors(open_environment(recipe))
        return Worker(environment, worker_id=index, seed=seed, launch=index)
