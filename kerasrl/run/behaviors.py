"""The behaviors and teams of a run, taken on as the environment shows them."""

import contextlib
import logging
import math
from collections.abc import Callable, Mapping

import attrs

from kerasrl.data.alignment import as_fed_by, as_mlagents_read, in_order_of
from kerasrl.data.specs import ActionSpec, BehaviorSpec, ExportTarget, TeamKey
from kerasrl.envs.kinds import find_kind
from kerasrl.errors import ConfigError
from kerasrl.export.exporter import check_exportable
from kerasrl.export.onnx_file import SENTIS
from kerasrl.learners.protocol import DemonstrationCache
from kerasrl.networks.growth.readings import ReadingCheck, ReadingRecord
from kerasrl.networks.policy import SQUASHED_HEADS
from kerasrl.rollout.requests import BehaviorPlan, Rollout, TeamRequest
from kerasrl.run.self_play import League, SelfPlay
from kerasrl.run.starting import weights as weight_loading
from kerasrl.run.starting.sources import WeightSources
from kerasrl.run.trainer import Trainer
from kerasrl.settings import BehaviorSettings, RunSettings
from kerasrl.settings.values import closest
from kerasrl.store.checkpoint import BehaviorState, SavedBehavior
from kerasrl.store.open_run import OpenRun

logger = logging.getLogger(__name__)

_EXPLORED_DEVIATIONS = 3  # How far from its mean a new policy still acts.
_GIVE_BOUNDS = (
    "Give the action_space the finite bounds that the task needs: gymnasium.spaces.Box(low, high)."
)
_CLIP_ACTION = "If a ClipAction wrapper hides the bounds, remove it: kerasrl clips actions itself."


class BehaviorRegistry:
    """Makes a trainer for each behavior, and says who plays for each team.

    Args:
        saved: The behaviors of the save that the run resumes from.
        on_new_trainer: Called once a trainer has its weights and its step.
    """

    def __init__(
        self,
        settings: RunSettings,
        folder: OpenRun,
        saved: Mapping[str, SavedBehavior],
        *,
        should_stop: Callable[[], bool],
        on_new_trainer: Callable[[Trainer], None],
    ) -> None:
        self.trainers: dict[str, Trainer] = {}
        self.plans: dict[str, BehaviorPlan] = {}
        self.self_play = SelfPlay(settings.env_settings.seed)
        self._settings = settings
        self._sources = WeightSources(settings, folder, has_saves=bool(saved))
        self._folder = folder
        self._saved = saved
        self._seen: dict[str, ReadingRecord] = {}
        self._checks: dict[str, ReadingCheck] = {}
        self._should_stop = should_stop
        self._on_new_trainer = on_new_trainer
        self._keys: list[TeamKey] = []
        self._unconfirmed: set[TeamKey] = set()  # Not seen since the Editor left Play mode.
        self._config_names: dict[str, str] = {}
        self._suspected_misspelt: set[str] = set()

    def config_name(self, behavior: str) -> str:
        """Returns a behavior's name in the configuration. A Gymnasium one may have any there."""
        return self._config_names.get(behavior, behavior)

    def add_teams(self, teams: Mapping[TeamKey, BehaviorSpec]) -> None:
        names = {*self.trainers, *(key.behavior for key in teams)}
        for key in teams.keys() & self._unconfirmed:
            self._confirm(key, teams[key])
        for key in sorted(teams.keys() - set(self._keys)):
            name, spec = key.behavior, teams[key]
            trainer = self.trainers.get(name) or self.add_behavior(name, spec, among=names)
            if not in_order_of(trainer.policy.spec, spec).fits(trainer.policy.spec):
                raise ConfigError(
                    f"Team {key.team} of '{name}' has {spec.describe()}, but another of its teams "
                    f"has {trainer.policy.spec.describe()}. Give them different behavior names."
                )
            if name not in self.plans:
                self.plans[name] = trainer.plan()
            if name in self.self_play.leagues:
                self.self_play.add_team(key)
            elif trainer.learner and sum(other.behavior == name for other in self._keys) == 1:
                logger.warning(
                    "'%s' has several teams but no self_play, so they all share one policy and "
                    "train it together. If they are opponents, add self_play.",
                    name,
                )
            self._keys.append(key)

    def expect_another_game(self) -> None:
        """Has each team checked again when it next appears, as the scene may have been edited."""
        self._unconfirmed = set(self._keys)

    def add_behavior(self, name: str, spec: BehaviorSpec | None, *, among: set[str]) -> Trainer:
        """Makes a behavior's trainer. Without a `spec`, its demonstrations give one."""
        # The settings' relative paths are read here, and a game may have changed the directory.
        with contextlib.chdir(self._folder.started_in):
            trainer = self.trainers[name] = self._make_trainer(name, spec, among)
        self._on_new_trainer(trainer)
        return trainer

    def warn_of_misspelt_behaviors(self) -> None:
        """Warns once of each configured behavior that is absent while another has no settings."""
        shown, listed = set(map(self.config_name, self.trainers)), self._settings.behaviors
        unlisted = sorted(shown - listed.keys())
        for name in listed:
            if unlisted and name not in {*shown, *self._suspected_misspelt}:
                self._suspected_misspelt.add(name)
                meant = closest(name, unlisted)
                logger.warning(
                    "The configuration lists the behavior '%s', which has not appeared, while %s "
                    "got default_settings. If the name is misspelt, correct it and start again.",
                    name,
                    ", ".join(f"'{other}'" for other in ([meant] if meant else unlisted)),
                )

    def team_request(self) -> dict[TeamKey, TeamRequest]:
        return {
            key: self.self_play.opponent_request(key)
            if self.self_play.is_opponent(key)
            else self.trainers[key.behavior].team_request()
            for key in self._keys
            if key not in self._unconfirmed
        }

    def screen(self, rollout: Rollout) -> Rollout:
        """Records what the behaviors see, and withholds it from one whose scene is being checked.

        Raises:
            MappingNeeded: A behavior's readings are not those that its weights were trained on.
        """
        passed = {}
        for name, steps in rollout.trajectories.items():
            check = self._checks.get(name)
            if check and check.add(steps, rollout.episodes.get(name)):
                del self._checks[name]
            if not self._is_held(name):
                self._seen[name].add(steps)
                passed[name] = steps
        return attrs.evolve(rollout, trajectories=passed)

    def states(self) -> dict[str, BehaviorState]:
        """Returns what there is to save.

        A frozen behavior's earlier checkpoint is left standing, with all that it had learned. One
        whose scene is being checked has none, so that a resume checks it again.
        """
        states = {}
        for name, trainer in self.trainers.items():
            if (trainer.learner or name not in self._saved) and not self._is_held(name):
                state = trainer.state()
                counters, arrays = state.counters, {**state.arrays, **self._seen[name].arrays()}
                if league := self.self_play.leagues.get(name):
                    ratings, snapshots = league.save()
                    counters, arrays = counters | {"league": ratings}, arrays | snapshots
                states[name] = attrs.evolve(state, counters=counters, arrays=arrays)
        return states

    def _is_held(self, name: str) -> bool:
        return name in self._checks and self._checks[name].holds_training

    def _make_trainer(self, name: str, spec: BehaviorSpec | None, among: set[str]) -> Trainer:
        run = self._settings
        is_only = len(among) == 1 and not find_kind(run.env_settings.env_path).has_late_behaviors
        settings = run.for_behavior(name, only_behavior=is_only, game_behaviors=among)
        if is_only and name not in run.behaviors and len(run.behaviors) == 1:
            self._config_names[name] = next(iter(run.behaviors))
        saved = self._saved.get(name)
        resumed = None if settings.frozen and settings.init_path else saved
        expected = among if name in self._config_names else {*among, *run.behaviors}
        source = None if resumed else self._sources.find(name, settings, expected=expected)
        trained = resumed or source
        demonstrations = DemonstrationCache(run.env_settings.image_order)
        spec = spec or demonstrations.describe(str(settings.demo_path), settings.demo_pairing)
        if trained:
            spec = (
                as_mlagents_read(spec) if trained.is_mlagents else in_order_of(trained.spec, spec)
            )
        others = (run.behaviors.get(x, run.default_settings) for x in among - {name})
        peers = [x for x in others if x and x.trainer_type == settings.trainer_type]
        trainer = Trainer(
            name,
            spec,
            settings,
            seed=run.env_settings.seed,
            learns=not (settings.frozen or run.checkpoint_settings.inference),
            demonstrations=demonstrations,
            should_stop=self._should_stop,
            is_pretrained=source is not None,
            peers=1 + sum(not peer.frozen for peer in peers),
            folder=None if self._folder.is_read_only else self._folder.behavior(name),
        )
        if trainer.learner:
            actions = trainer.policy.spec.actions
            check_action_bounds(name, actions, settings, is_resumed=bool(resumed))
        if settings.network_settings.encoders:
            _report_foreign_operators(trainer)

        league = League(settings.self_play) if settings.self_play and trainer.learner else None
        if resumed:
            seen = weight_loading.resume(trainer, resumed, run.checkpoint_settings, league)
        elif source:
            check = weight_loading.initialize(trainer, source)
            seen = check.inherited()
            if trainer.wants_experience:
                self._checks[name] = check
            if saved:  # Its curves go on from where it was frozen.
                weight_loading.restore_progress(trainer, saved, {})
        else:
            _check_untrained(trainer)
            seen = ReadingRecord(trainer.policy.spec)
        if demonstrations.loaded:
            seen.mark_incomplete()
        self._seen[name] = seen
        if league:
            self.self_play.add_behavior(name, trainer, league)
        return trainer

    def _confirm(self, key: TeamKey, spec: BehaviorSpec) -> None:
        trainer = self.trainers[key.behavior]
        trained = trainer.policy.spec
        spec = in_order_of(trained, spec)
        weight_loading.check_same_scene(trainer, spec, trained, self._settings.checkpoint_settings)
        trainer.policy.spec = as_fed_by(spec, trained)
        self._unconfirmed.remove(key)


def _check_untrained(trainer: Trainer) -> None:
    if trainer.settings.frozen:
        raise ConfigError(f"'{trainer.name}' is frozen but has no weights. Give it an init_path.")
    if not trainer.learner:
        logger.warning(
            "'%s' plays untrained. Add --resume or --initialize-from to load a model.", trainer.name
        )


def _report_foreign_operators(trainer: Trainer) -> None:
    """Refuses or warns of an encoder that Unity cannot run, before any training."""
    operators = check_exportable(trainer.policy)
    if not operators:
        return
    target = trainer.policy.spec.target
    unsupported = [operator for operator in operators if operator not in SENTIS]
    if unsupported and target.is_unity:
        raise ConfigError(
            f"An encoder of '{trainer.name}' needs the ONNX operators {', '.join(unsupported)}, "
            "which Unity cannot run. Write it without them."
        )
    if not unsupported and target is ExportTarget.UNITY_3:
        return
    logger.warning(
        "An encoder of '%s' needs the ONNX operators %s, which %s cannot run.",
        trainer.name,
        ", ".join(unsupported or operators),
        "Unity" if unsupported else "Unity's ML-Agents packages before 3.0",
    )


def check_action_bounds(
    behavior: str, actions: ActionSpec, settings: BehaviorSettings, *, is_resumed: bool
) -> None:
    """Refuses or warns of an action that lacks a bound, which cannot be scaled into its range.

    Raises:
        ConfigError: For a new run whose head is squashed. One that has begun may go on.
    """
    algorithm = settings.algorithm
    for index, (low, high) in enumerate(zip(actions.low, actions.high, strict=True)):
        if math.isfinite(low) and math.isfinite(high):
            continue
        found = f"Continuous action {index} of '{behavior}' runs from {low:g} to {high:g}"
        if algorithm.head in SQUASHED_HEADS:
            name = algorithm.name.upper()
            problem = f"{found}. {name} needs both bounds, or it never acts beyond -1 to 1."
            if not is_resumed:
                raise ConfigError(
                    f"{problem} {_GIVE_BOUNDS} {_CLIP_ACTION} Or use trainer_type: ppo."
                )
            logger.warning("%s %s Then start a new run.", problem, _GIVE_BOUNDS)
            return
        # A Gaussian starts around 0. If all its samples are clipped, none is better than another.
        explores = not algorithm.is_offline and not is_resumed
        log_std = settings.network_settings.initial_log_std
        gap = max(low, -high)
        if explores and gap > 0 and math.log(gap / _EXPLORED_DEVIATIONS) >= log_std:
            logger.warning(
                "%s. A new policy acts around 0, so it will be clipped to that bound and may learn "
                "nothing. %s",
                found,
                _GIVE_BOUNDS,
            )
            return
