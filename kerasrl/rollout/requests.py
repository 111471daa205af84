"""The interface between learning and acting: requests go to workers, and rollouts come back."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import attrs
import numpy as np

from kerasrl.data.specs import BehaviorSpec, TeamKey
from kerasrl.data.trajectories import Episodes, Trajectories
from kerasrl.rollout.choices import ActingPolicy
from kerasrl.settings import Sampler
from kerasrl.system.statistics import Statistic


@attrs.frozen(eq=False, kw_only=True)
class BehaviorPlan:
    """What stays the same about a behavior for the whole run.

    Attributes:
        graph: The policy's single step, as serialized ONNX. It takes `obs_<i>` as stored,
            `action_masks` (float32), `memory`, `gaussian_noise`, `gumbel_noise` and every weight
            by name. It gives `continuous`, `env_continuous`, `discrete`, `log_probs`, `entropy`
            and `next_memory`. Whatever would have width 0 is absent.
        deterministic: Feed zeros for noise, which gives the mean and the likeliest choice.
        keep_groups_together: Return the segments of a group's members in the same table, cut at
            the same exchange, so that every step finds its teammates there.
        spec: The policy's, whose order of sensors and actions the graph and the tables keep.
    """

    graph: bytes
    memory_size: int
    time_horizon: int
    deterministic: bool = False
    keep_groups_together: bool = False
    spec: BehaviorSpec | None = None


@attrs.frozen(eq=False)
class Weights:
    """Values for a graph's weight inputs. Never changed: new values are a new object.

    Attributes:
        version: The number of updates behind `arrays`.
    """

    arrays: Mapping[str, np.ndarray]
    version: int = 0


@attrs.frozen(eq=False, kw_only=True)
class Exploration:
    """How a team explores in some of its episodes. The others play as the exported model does.

    Attributes:
        scored_share: The share of decisions that belong to those others.
        noise_scales: Multiply the noise of the continuous actions, and that of the choices.
        longest_hold: The most decisions for which an agent keeps its noise. It never changes.
        weights: Of another policy, which then plays the exploring episodes.
    """

    scored_share: float
    noise_scales: tuple[float, float] = (1.0, 1.0)
    longest_hold: int = 1
    weights: Weights | None = None


@attrs.frozen(eq=False, kw_only=True)
class TeamRequest:
    """The weights that play for a team, and whether its experience is wanted.

    Attributes:
        normalizer: The rest of the graph's weight inputs. These change with every rollout.
        exploration: The share of decisions that give each allowed action the same chance. Their
            log-probabilities are those of that draw alone.
        explorer: Counts only while the team records.
    """

    weights: Weights
    normalizer: Weights
    record: bool = True
    exploration: float = 0.0
    explorer: Exploration | None = None


@attrs.frozen(eq=False, kw_only=True)
class RolloutRequest:
    """The whole state that workers should act under, so a new worker needs nothing earlier.

    A pool sends a worker only the plans, weights and parameters that are not the very objects
    that it already has.

    Attributes:
        policies: For teams that only play, in place of a plan and weights. A team keeps the first
            that it is given. Only a worker in this process can take them.
        step_budgets: A collect ends once one behavior has this many steps in finished segments,
        max_decisions: or after this many decisions, or when a team appears that is not listed.
        resets: When this rises, environments reset and unfinished segments are dropped.
        context: Stamped on each episode that begins, and returned with its result. It never falls.
        scoring: Play for the results, as the game tells them: a collect also ends whenever an
            episode does, a team that has had only walkovers is reported too, and NaN is an
            error. It never changes.
    """

    plans: Mapping[str, BehaviorPlan] = attrs.Factory(dict)
    teams: Mapping[TeamKey, TeamRequest] = attrs.Factory(dict)
    policies: Mapping[TeamKey, ActingPolicy] = attrs.Factory(dict)
    parameters: Mapping[str, Sampler] = attrs.Factory(dict)
    step_budgets: Mapping[str, int] = attrs.Factory(dict)
    max_decisions: int = 1024
    resets: int = 0
    context: int = 0
    scoring: bool = False


@attrs.frozen(eq=False, kw_only=True)
class Rollout:
    """What one worker gathered in one collect. Mappings leave out whatever is empty.

    Attributes:
        context: That of the request under which it was played.
        new_teams: Teams that the worker met and that the request does not list. It waits for them.
        new_agents: How many of each of those teams wait for a decision.
        trajectories: Finished segments of the teams that record.
        episodes: Results of all teams, recording or not.
        under_way: Each team's unfinished episodes, as far as they have come. That of an agent
            which seems to have vanished is marked as truncated.
        decisions: How many each team made.
        entropies: The mean over each team's decisions.
        policy_versions: The oldest weights that acted in each behavior's `trajectories`.
        seconds: Time spent, by activity: "game" and "acting".
        editor_stopped: The Editor left Play mode, and the next collect waits for it.
    """

    worker_id: int = 0
    context: int = 0
    new_teams: Mapping[TeamKey, BehaviorSpec] = attrs.Factory(dict)
    new_agents: Mapping[TeamKey, int] = attrs.Factory(dict)
    trajectories: Mapping[str, Trajectories] = attrs.Factory(dict)
    episodes: Mapping[str, Episodes] = attrs.Factory(dict)
    under_way: Mapping[TeamKey, Episodes] = attrs.Factory(dict)
    decisions: Mapping[TeamKey, int] = attrs.Factory(dict)
    entropies: Mapping[TeamKey, float] = attrs.Factory(dict)
    policy_versions: Mapping[str, int] = attrs.Factory(dict)
    statistics: Sequence[Statistic] = ()
    seconds: Mapping[str, float] = attrs.Factory(dict)
    editor_stopped: bool = False


class Pool(Protocol):
    """Workers that advance independently, and are restarted when they fail."""

    def collect(self, request: RolloutRequest) -> Sequence[Rollout]:
        """Starts every idle worker on `request`, and returns once one has a rollout.

        Raises:
            KerasRLError: A worker failed for good.
        """

    def interrupt(self) -> None:
        """Makes `collect` return soon, perhaps with nothing. Safe in a signal handler."""

    def close(self) -> None:
        """Stops every worker and its game. May be called twice."""
