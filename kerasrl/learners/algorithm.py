"""The record by which a learner declares itself and its saved variables, without TensorFlow."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, get_args

import attrs

from kerasrl.errors import CheckpointError
from kerasrl.networks.growth.labels import Growth
from kerasrl.settings.advice import Doubt
from kerasrl.settings.behaviors import BehaviorSettings, PolicyHead
from kerasrl.settings.switching import Pace

if TYPE_CHECKING:
    import numpy as np

    from kerasrl.data.specs import SensorSpec
    from kerasrl.learners.protocol import Learner, LearnerSetup, ValueFunction

Arrays = dict[str, "np.ndarray"]


@attrs.frozen(eq=False, kw_only=True)
class LearnerState:
    """How a learner's variables are versioned, passed to a new run and grown.

    Attributes:
        version: Stored in each checkpoint. Raise it when variables change their names or meaning.
        upgrade: Given an earlier version's variables and that version, returns today's. Whatever
            it leaves out, or leaves in another shape, starts afresh.
        of_one_run: The variables, by the start of their names, that no new run takes.
        of_this_learner: Those that a new run takes only from a run of the same `trainer_type`.
        growth: How its own layers are carried into a changed scene.
    """

    version: int = 1
    upgrade: Callable[[Arrays, int], Arrays] = lambda values, _: values
    of_one_run: tuple[str, ...] = ()
    of_this_learner: tuple[str, ...] = ()
    growth: Growth = attrs.Factory(Growth)

    def upgraded(self, values: Arrays, version: int, checkpoint: Path) -> Arrays:
        """Returns a checkpoint's variables as today's version has them."""
        if version > self.version:
            raise CheckpointError(
                f"{checkpoint} was saved by version {version} of its learner, and this is version "
                f"{self.version}. Upgrade kerasrl, or the plug-in that trained it."
            )
        return values if version == self.version else self.upgrade(values, version)


class GameFacts(NamedTuple):
    """What `kerasrl init` has seen of a game."""

    is_unity: bool
    sensors: Sequence["SensorSpec"]  # of all its behaviors


class Proposal(NamedTuple):
    """A learner's part in `kerasrl init`.

    Attributes:
        suits: Whether it is the best choice for a game.
        lines: The YAML of a behavior, each line with a comment or "".
        otherwise: A comment for the configuration of any other game.
    """

    suits: Callable[[GameFacts], bool]
    lines: Sequence[tuple[str, str]]
    otherwise: str


@attrs.frozen(kw_only=True)
class Algorithm:
    """A learner's declaration, which is all that the rest of kerasrl knows about it.

    Attributes:
        name: For messages.
        settings: The attrs class of `hyperparameters`.
        head: "gaussian" has a deviation of its own for each continuous action. "squashed" computes
            the deviation from the state, and bounds the action with tanh. "greedy" takes its
            outputs for the values of the choices, and picks the highest.
        check: Raises ValueError for a behavior's settings that it cannot train with.
        doubts: Yields each hyperparameter that is allowed but probably a slip, and why.
        defaults: Nested like a behavior. They fill in what the user has not written, and turn on
            no section that is off. One at the top level may be a function of `max_steps`.
        pace: Puts a configuration that --trainer has brought to it on its own time scale.
        proposal: When `kerasrl init` chooses it, and what that then writes.
        shares_hyperparameters: Those under `default_settings` pass by name between it and other
            trainers. Without this, the same names are taken to want values of another order.
        is_on_policy: It gathers `buffer_size` steps for each update, and then drops them.
        scales_rewards: The size of the rewards makes no difference to it.
        credits_groups: It can tell which member of a group has earned the group's reward.
        searches_when_stuck: It explores anew by itself when it earns nothing new.
        is_offline: It learns from `demo_path`, and needs no environment.
        needs_teammates: Each step must arrive in the same table as those of its group.
        always_normalizes: Whatever `network_settings.normalize` says.
        learns_during_play: Its updates run while the next round is played.
        segment_length: In place of `time_horizon`, so that experience arrives soon.
        announces_plateau: The console says when the score has stopped rising.
        state: Its version in checkpoints, what a new run keeps of it, and how it grows.
        make_value_function: Builds its critic for `TrainedPolicy.values`, if that rates one agent.
    """

    name: str
    settings: type = attrs.field()
    make_learner: Callable[["LearnerSetup"], "Learner"]
    head: PolicyHead = attrs.field(
        default="gaussian", validator=attrs.validators.in_(get_args(PolicyHead))
    )
    check: Callable[[BehaviorSettings], None] = lambda _: None
    doubts: Callable[[BehaviorSettings], Iterable[Doubt]] = lambda _: ()
    defaults: Mapping[str, Any] = attrs.field(factory=dict, hash=False)
    pace: Pace | None = None
    proposal: Proposal | None = None
    shares_hyperparameters: bool = True
    is_on_policy: bool = False
    scales_rewards: bool = False
    credits_groups: bool = False
    searches_when_stuck: bool = False
    is_offline: bool = False
    needs_teammates: bool = False
    always_normalizes: bool = False
    learns_during_play: bool = False
    segment_length: int | None = None
    announces_plateau: bool = False
    state: LearnerState = attrs.Factory(LearnerState)
    make_value_function: Callable[["LearnerSetup"], "ValueFunction"] | None = None

    @settings.validator
    def _check_settings(self, _: object, settings: type) -> None:
        if not (isinstance(settings, type) and attrs.has(settings)):
            raise TypeError(f"settings is {settings!r}, but must be an attrs class.")
