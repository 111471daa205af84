"""Plays exported models in any environment, and keeps their scores."""

import logging
from collections.abc import Callable, Mapping

import numpy as np

from kerasrl.envs.protocol import Actions, Environment, Exchange, Records
from kerasrl.errors import EnvError, ModelError
from kerasrl.experience.specs import BehaviorSpec, TeamKey
from kerasrl.inference.memories import Memories
from kerasrl.inference.models import ExportedModel
from kerasrl.inference.scores import Episode, Scorecard

logger = logging.getLogger(__name__)

Watcher = Callable[[Exchange, Mapping[TeamKey, Actions]], None]
"""Sees every exchange with its answer. The last one is never answered, and has no actions."""


def play(
    environment: Environment,
    model_for: Callable[[TeamKey], ExportedModel],
    *,
    episodes: int,
    sample: bool = False,
    watch: Watcher | None = None,
    on_progress: Callable[[int, int], None] | None = None,
) -> dict[TeamKey, list[Episode]]:
    """Plays until each team that appears has finished `episodes` episodes that count.

    Args:
        environment: Not yet run. The caller closes it.
        model_for: Asked once for each team, when it first appears.
        sample: Draw actions from the policy, instead of taking the likeliest.
        on_progress: Told how many episodes are finished, and out of how many.
    """
    match = _Match(model_for, episodes, sample, watch, on_progress)
    environment.run(match)
    return {key: team.scorecard.episodes for key, team in match.teams.items()}


class _Team:
    def __init__(self, key: TeamKey, spec: BehaviorSpec, model: ExportedModel, episodes: int):
        if not model.spec.fits(spec):
            raise ModelError(
                f"The model does not fit the behavior {key.behavior!r}. Use one that was trained "
                f"for it, with the same environment settings.\n  model:       "
                f"{model.spec.describe()}\n  environment: {spec.describe()}"
            )
        self.scorecard = Scorecard(episodes)
        self._key = key
        self._model = model
        self._memories = Memories(model.memory_size)
        self._low = np.array(spec.actions.low, np.float32)
        self._high = np.array(spec.actions.high, np.float32)
        own = model.spec.actions
        if not np.allclose([own.low, own.high], [self._low, self._high]):
            logger.warning(
                "The model for %r was made for other action bounds than the environment has. Its "
                "actions are clipped, not rescaled.",
                key.behavior,
            )

    def observe(self, records: Records) -> None:
        if not all(np.isfinite(part).all() for part in (records.rewards, *records.observations)):
            raise EnvError(
                f"The behavior {self._key.behavior!r} got an observation or a reward that is NaN "
                "or infinite. Make the environment report finite numbers."
            )
        self.scorecard.add(records)
        self._memories.forget(records.agent_ids[: records.num_ended].tolist())

    def decide(self, records: Records, *, sample: bool) -> Actions:
        waiting = slice(records.num_ended, None)
        agents = records.agent_ids[waiting].tolist()
        actions, memory = self._model.act(
            [sensor[waiting] for sensor in records.observations],
            None if records.action_masks is None else records.action_masks[waiting],
            self._memories.recall(agents),
            sample=sample,
        )
        self._memories.store(agents, memory)
        return Actions(np.clip(actions.continuous, self._low, self._high), actions.discrete)


class _Match:
    """The environment's controller."""

    def __init__(
        self,
        model_for: Callable[[TeamKey], ExportedModel],
        episodes: int,
        sample: bool,
        watch: Watcher | None,
        on_progress: Callable[[int, int], None] | None,
    ) -> None:
        self.teams: dict[TeamKey, _Team] = {}
        self._model_for = model_for
        self._episodes = episodes
        self._sample = sample
        self._watch = watch
        self._on_progress = on_progress

    def observe(self, exchange: Exchange) -> bool:
        for key, records in exchange.records.items():
            if key not in self.teams:
                self.teams[key] = _Team(key, records.spec, self._model_for(key), self._episodes)
            self.teams[key].observe(records)
        if not self.teams:
            return True
        finished = sum(len(team.scorecard.episodes) for team in self.teams.values())
        wanted = self._episodes * len(self.teams)
        if self._on_progress:
            self._on_progress(finished, wanted)
        if finished == wanted and self._watch:
            self._watch(exchange, {})
        return finished < wanted

    def decide(self, exchange: Exchange) -> Mapping[TeamKey, Actions]:
        actions = {
            key: self.teams[key].decide(records, sample=self._sample)
            for key, records in exchange.records.items()
            if len(records.agent_ids) > records.num_ended
        }
        if self._watch:
            self._watch(exchange, actions)
        return actions
