"""`trainer_type`: one record for each way of learning, built in or the user's."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, get_args

import attrs

from kerasrl.backend import import_tensorflow
from kerasrl.errors import KerasRLError
from kerasrl.plugins import imported_late, load_object
from kerasrl.settings.hyperparameters import AutoSettings, BCSettings, PPOSettings, SACSettings
from kerasrl.settings.validation import SettingError
from kerasrl.settings.values import to_choice, to_text

if TYPE_CHECKING:
    from kerasrl.learners.protocol import Learner, LearnerSetup
    from kerasrl.learners.value_functions import ValueFunction
    from kerasrl.settings.behaviors import BehaviorSettings

PolicyHead = Literal["gaussian", "squashed", "greedy"]

_ATTENTION_HEADS = 4


@attrs.frozen(kw_only=True)
class Algorithm:
    """All that the rest of kerasrl knows about a way of learning.

    Attributes:
        name: For messages.
        settings: The attrs class of `hyperparameters`.
        head: "gaussian" has a deviation of its own for each continuous action. "squashed" computes
            the deviation from the state, and bounds the action with tanh. "greedy" takes its
            outputs for the values of the choices, and picks the highest.
        check: Raises ValueError for a behavior's settings that it cannot train with.
        is_offline: It learns from `demo_path`, and needs no environment.
        needs_teammates: Each step must arrive in the same table as those of its group.
        always_normalizes: Whatever `network_settings.normalize` says.
        learns_during_play: Its updates run while the next round is played.
        holds_noise: An agent keeps its sampling noise for a few steps, and so explores further.
        segment_length: In place of `time_horizon`, so that experience arrives soon.
        summary_freq: Its own default for that setting, to which --trainer also lowers it.
        announces_plateau: The console says when the score has stopped rising.
        make_value_function: Builds its critic for `TrainedPolicy.values`, if that rates one agent.
    """

    name: str
    settings: type = attrs.field()
    make_learner: Callable[["LearnerSetup"], "Learner"]
    head: PolicyHead = attrs.field(
        default="gaussian", validator=attrs.validators.in_(get_args(PolicyHead))
    )
    check: Callable[["BehaviorSettings"], None] = lambda _: None
    is_offline: bool = False
    needs_teammates: bool = False
    always_normalizes: bool = False
    learns_during_play: bool = False
    holds_noise: bool = False
    segment_length: int | None = None
    summary_freq: int | None = None
    announces_plateau: bool = False
    make_value_function: Callable[["LearnerSetup"], "ValueFunction"] | None = None

    @settings.validator
    def _check_settings(self, _: object, settings: type) -> None:
        if not (isinstance(settings, type) and attrs.has(settings)):
            raise TypeError(f"settings is {settings!r}, but must be an attrs class.")


def _check_poca(behavior: "BehaviorSettings") -> None:
    if behavior.hyperparameters.shared_critic:
        raise SettingError(
            ("hyperparameters", "shared_critic"),
            "is true, but poca's critic sees the whole group and cannot share the actor's "
            "network. Remove it.",
        )
    if (units := behavior.network_settings.hidden_units) % _ATTENTION_HEADS:
        raise SettingError(
            ("network_settings", "hidden_units"),
            f"is {units}, but poca splits it among {_ATTENTION_HEADS} attention heads. Write "
            f"a multiple of {_ATTENTION_HEADS}, such as {units + -units % _ATTENTION_HEADS}.",
        )


BUILT_IN_ALGORITHMS = {
    algorithm.name: algorithm
    for algorithm in (
        Algorithm(
            name="ppo",
            settings=PPOSettings,
            make_learner=imported_late("kerasrl.learners.ppo:make_ppo"),
            make_value_function=imported_late("kerasrl.learners.value_functions:PPOValues"),
        ),
        Algorithm(
            name="sac",
            settings=SACSettings,
            make_learner=imported_late("kerasrl.learners.sac:make_sac"),
            make_value_function=imported_late("kerasrl.learners.value_functions:SACValues"),
            head="squashed",
        ),
        Algorithm(
            name="poca",
            settings=PPOSettings,
            make_learner=imported_late("kerasrl.learners.poca:make_poca"),
            check=_check_poca,
            needs_teammates=True,
        ),
        Algorithm(
            name="bc",
            settings=BCSettings,
            make_learner=imported_late("kerasrl.learners.offline:OfflineCloning"),
            is_offline=True,
        ),
        Algorithm(
            name="auto",
            settings=AutoSettings,
            make_learner=imported_late("kerasrl.learners.auto:make_auto"),
            make_value_function=imported_late("kerasrl.learners.value_functions:AutoValues"),
            head="squashed",
            always_normalizes=True,
            learns_during_play=True,
            holds_noise=True,
            segment_length=8,
            summary_freq=5000,
            announces_plateau=True,
        ),
    )
}


def to_trainer_type(value: Any) -> str:
    """A built-in name, or `module:Name`. `offline_bc` is the old name of `bc`."""
    if isinstance(value, str) and ":" in value:
        return to_text(value)
    if str(value).lower() == "offline_bc":
        return "bc"
    try:
        return str(to_choice(value, list(BUILT_IN_ALGORITHMS)))
    except ValueError as error:
        raise ValueError(f"{error} A learner of your own is written module:Name.") from None


def find_algorithm(trainer_type: Any) -> Algorithm:
    """For a `trainer_type` as it was written. A plug-in's module is imported."""
    name = to_trainer_type(trainer_type)
    if name in BUILT_IN_ALGORITHMS:
        return BUILT_IN_ALGORITHMS[name]
    import_tensorflow()  # Before the plug-in does, noisily and with whatever backend Keras has.
    try:
        found = load_object(name, setting="trainer_type")
    except KerasRLError as error:
        reason = str(error).removeprefix("trainer_type: ")
        raise ValueError(f"is {name!r}, which cannot be loaded: {reason}") from None
    if not isinstance(found, Algorithm):
        raise ValueError(f"is {name!r}, which is no kerasrl.Algorithm. Name one that is.")
    return found
