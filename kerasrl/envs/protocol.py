"""The one Protocol behind which Unity, Gymnasium and PettingZoo look alike.

The environment calls its controller, not the other way round: Unity is the client of our gRPC
server, and its call is answered soonest from inside the handler.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol, runtime_checkable

import attrs
import numpy as np

from kerasrl.data.specs import BehaviorSpec, TeamKey
from kerasrl.envs.kinds import FACTORY, EnvKind, find_kind
from kerasrl.settings import EngineSettings, EnvSettings, Sampler
from kerasrl.system.statistics import Statistic

# For what is amiss in how an environment is written. Every worker finds the same, so one speaks.
remarks = logging.getLogger("kerasrl.envs.remarks")


class Records(NamedTuple):
    """What the agents of one team report in one exchange. No array is written to afterwards.

    The first `num_ended` records end an episode and get no action; the rest wait for one. An
    agent may be in both parts: at the end of one episode and the start of its next. An episode
    that ends before the agent's first decision is a walkover, and its end is its only record.
    """

    spec: BehaviorSpec
    num_ended: int
    agent_ids: np.ndarray  # [N] int64; unique within the environment, and kept across episodes
    observations: tuple[np.ndarray, ...]  # per sensor [N, *shape], in the sensor's dtype
    rewards: np.ndarray  # [N] float32; earned by the agent's previous action
    truncated: np.ndarray  # [num_ended] bool; the end is a time limit
    action_masks: np.ndarray | None = None  # [N, choices] bool; True is allowed
    group_ids: np.ndarray | None = None  # [N] int64; 0 for none
    group_rewards: np.ndarray | None = None  # [N] float32
    has_stray_ends: bool = True  # Unity also reports an end when it disables an idle agent
    scores: np.ndarray | None = None  # [N] float32; the game's own, if wrappers change `rewards`

    def may_be_walkovers(self) -> np.ndarray:
        """Returns [num_ended] bool: whether an end counts even if its agent was not playing."""
        is_paid = self.rewards[: self.num_ended] != 0
        if self.group_rewards is not None:
            is_paid |= self.group_rewards[: self.num_ended] != 0
        return is_paid | (not self.has_stray_ends)


class Exchange(NamedTuple):
    """Everything that the environment reports at one moment. Teams without records are absent."""

    records: Mapping[TeamKey, Records]
    statistics: Sequence[Statistic] = ()


class Actions(NamedTuple):
    """One action for each waiting record of a team, in their order."""

    continuous: np.ndarray  # [N - num_ended, K] float32, in the environment's own bounds
    discrete: np.ndarray  # [N - num_ended, D] integers from 0, whatever the space's start


class Controller(Protocol):
    """Observes and answers exchanges. Called from one thread at a time, not always the same."""

    def observe(self, exchange: Exchange) -> bool:
        """Sees each exchange once. False pauses the environment before `decide`."""

    def decide(self, exchange: Exchange) -> Mapping[TeamKey, Actions]:
        """Answers the exchange observed last, for every team that has a waiting agent."""


class Environment(Protocol):
    """A game that can be played. It starts as it is made, so it loads while TensorFlow does."""

    def run(self, controller: Controller) -> None:
        """Plays until `observe` returns False. The next call begins by deciding that exchange.

        Raises:
            EnvError: The environment failed; only `close` may follow.
            Exception: Whatever the controller raised.
        """

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        """Replaces the environment parameters, from the next `run` on."""

    def reset(self) -> None:
        """Makes the next `run` drop the paused exchange and begin every episode anew."""

    def interrupt(self) -> None:
        """Makes a `run` that is waiting for the game return soon. Safe in a signal handler."""

    def close(self) -> None:
        """Ends the game and frees its port. May be called twice."""


@runtime_checkable
class KeepsScore(Protocol):
    """An environment that may know which of its agents play one game together."""

    def keep_score(self) -> Sequence[Mapping[str, float]] | None:
        """Returns a list that gains each finished game's returns. None if agents play alone."""


@attrs.frozen(kw_only=True)
class EnvRecipe:
    """All that is needed to start one worker's environment, in any process.

    Attributes:
        seed: This worker's own.
        resumes: How often the run has been resumed.
        restarts: How often this worker has been started again since then.
        directory: Where a worker's process and a player start. None is the working directory.
        factory: Makes one Gymnasium or PettingZoo environment, in place of `env_path`.
        render: Whether frames will be asked for.
        trains: False if only an exported model will play.
    """

    settings: EnvSettings
    engine: EngineSettings = attrs.Factory(EngineSettings)
    worker_id: int = 0
    seed: int = 0
    resumes: int = 0
    restarts: int = 0
    directory: Path | None = None
    log_dir: Path | None = None
    factory: Callable[..., object] | None = None
    render: bool = False
    trains: bool = True

    @property
    def kind(self) -> EnvKind:
        return find_kind(self.settings.env_path) if self.factory is None else FACTORY


@runtime_checkable
class Postponing(Protocol):
    """A controller that leaves for later the work that its answer does not need."""

    def catch_up(self) -> None:
        """Does that work, best while the game is busy. If nobody asks, the next exchange does."""
