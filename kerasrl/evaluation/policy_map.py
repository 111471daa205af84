"""Finds the exported models that a command names, and lets each play for its team."""

import glob
import hashlib
import logging
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kerasrl.data.alignment import align
from kerasrl.data.specs import BehaviorSpec, TeamKey
from kerasrl.envs.wrappers import warn_of_missing_wrappers
from kerasrl.errors import ConfigError, ModelError
from kerasrl.export.runtimes import ExportedModel, find_model, load_model
from kerasrl.rollout.choices import Choices
from kerasrl.store.finding import find_checkpoint, kept_models, on_disk, run_models
from kerasrl.store.folder import is_checkpoint, run_or_path
from kerasrl.store.originals import NEWEST, as_mlagents_left
from kerasrl.system.backend import start_tensorflow
from kerasrl.system.files import newest_model, user_path

logger = logging.getLogger(__name__)


class PolicyMap:
    """Loads a team's model when it is asked for, since only the game knows its behaviors.

    Args:
        default: Plays wherever `chosen` names nothing. A run folder gives each behavior its own.
        chosen: Paths by `Behavior`, or by `Behavior:team`, which takes precedence.
        seed: Fixes the sampled actions of ONNX models.
    """

    def __init__(
        self, default: Path, chosen: Mapping[str, Path] | None = None, seed: int | None = None
    ) -> None:
        self._rng = np.random.default_rng(None if seed is None else seed % 2**64)
        self._default = default
        self._chosen = dict(chosen or {})
        self._used: set[str] = set()
        self._players: dict[Path, set[str]] = {}  # The behaviors that each path plays for.
        self._borrowed: set[Path] = set()  # Runs whose only model plays under another name.
        for path in (default, *self._chosen.values()):
            if not on_disk(path).exists():
                raise ModelError(
                    f"There is no model at {path}. Give an .onnx file, a SavedModel's folder, or "
                    "a run's folder such as results/RUN_ID."
                )

    def __call__(self, team: TeamKey) -> ExportedModel:
        seed = int(self._rng.integers(2**63))  # Teams that share a model must not draw alike.
        return load_model(self.locate(team), seed=seed)

    def locate(self, team: TeamKey) -> Path:
        """Returns the ONNX file or SavedModel that plays for the team."""
        names = self._names(team)
        self._used.update(names)
        path = self._chosen[names[0]] if names else self._default
        try:
            model = find_model(path, team.behavior)
        except ModelError as error:
            # A run with a single behavior serves whatever that is called here.
            try:
                model = find_model(path)
            except ModelError:
                raise error from None
            self._borrowed.add(path)
        self._warn_if_shared(path, team.behavior)
        return model

    def has_chosen(self, team: TeamKey) -> bool:
        return bool(self._names(team))

    @property
    def is_one_file(self) -> bool:
        return self._default.is_file()

    def warn_of_unused(self, teams: Collection[TeamKey]) -> None:
        """Warns of each name in `chosen` that none of the game's teams has matched."""
        for name in self._chosen.keys() - self._used:
            known = list_teams(teams)
            logger.warning("--model-for %s matched no team. Name one of %s.", name, known)

    def _names(self, team: TeamKey) -> list[str]:
        return [name for name in (team_label(team), team.behavior) if name in self._chosen]

    def _warn_if_shared(self, path: Path, behavior: str) -> None:
        players = self._players.setdefault(path, set())
        if players and behavior not in players and path in self._borrowed:
            logger.warning(
                "%s has only one model, which plays for all of %s. --model-for names another.",
                path,
                ", ".join(map(repr, sorted({*players, behavior}))),
            )
        players.add(behavior)


def team_label(team: TeamKey) -> str:
    return f"{team.behavior}:{team.team}"


def list_teams(teams: Collection[TeamKey]) -> str:
    return ", ".join(map(team_label, sorted(teams)))


class ModelPolicy:
    """Lets an exported model play in a worker. It tells no probabilities to learn from.

    Args:
        spec: The environment's.
        sample: Draw the actions, instead of taking the likeliest.
    """

    def __init__(
        self, behavior: str, spec: BehaviorSpec, model: ExportedModel, *, sample: bool
    ) -> None:
        self.spec, self.memory_size = model.spec, model.memory_size
        self._model, self.sample = model, sample
        alignment = align(spec, model.spec)
        aligned = alignment.spec if alignment else spec
        if not model.spec.fits(aligned):
            raise ModelError(
                f"The model does not fit the behavior {behavior!r}. Use one that was trained "
                f"for it, with the same environment settings.\n  model:       "
                f"{model.spec.describe()}\n  environment: {spec.describe()}"
            )
        warn_of_missing_wrappers(f"The model for {behavior!r}", model.spec, spec)
        self._low, self._high = np.array([aligned.actions.low, aligned.actions.high], np.float32)
        own = model.spec.actions
        if not np.allclose([own.low, own.high], [self._low, self._high]):
            logger.warning(
                "The model for %r was made for other action bounds than the environment has. Its "
                "actions are clipped, not rescaled.",
                behavior,
            )
        is_unity = not any(sensor.native for sensor in spec.sensors)
        in_game = alignment.sensors if alignment else list(range(len(spec.sensors)))
        in_file = [i if x.position is None else x.position for i, x in enumerate(self.spec.sensors)]
        if is_unity and in_game != in_file:
            logger.warning(
                "The game lists the sensors of %r in another order than the model does. Here they "
                "are matched by name, but Unity feeds a model by position, and would play this "
                "file wrongly. Training with --resume exports one for the present scene.",
                behavior,
            )

    def choose(
        self,
        count: int,
        observations: Sequence[np.ndarray],
        action_masks: np.ndarray | None,
        memory: np.ndarray | None,
    ) -> Choices:
        nothing = np.empty((count, 0), np.float32)
        actions, next_memory = self._model.act(
            observations, action_masks, nothing if memory is None else memory, sample=self.sample
        )
        continuous = actions.continuous.clip(self._low, self._high)
        return Choices(
            continuous=continuous,
            env_continuous=continuous,
            discrete=actions.discrete,
            log_probs=nothing,
            entropy=np.zeros(count, np.float32),
            next_memory=next_memory,
        )


class Contestant(NamedTuple):
    """A model to compare. `source` is what the user named, which may be a checkpoint."""

    source: Path
    model: Path


def find_contestants(
    arguments: Sequence[str], *, checkpoints: bool, behaviors: Collection[str], scratch: Path
) -> list[Contestant]:
    """Returns the models that the arguments of `kerasrl compare` stand for.

    A run stands for its final model, or for all that it keeps if it is alone or `checkpoints`.

    Args:
        scratch: A folder for the models of checkpoints that have none.
    """
    paths = [path for text in arguments for path in _matching(text)]
    if checkpoints or len(paths) == 1:
        paths = [model for path in paths for model in _kept_models(path, behaviors)]
    paths = list({path.resolve(): path for path in paths}.values())
    if len(paths) < 2:
        raise ConfigError(
            f"There is only one model to compare, {paths[0]}. Name another, or play it with "
            "`kerasrl evaluate`."
        )
    return [Contestant(x, _playable(x, scratch / str(n)).absolute()) for n, x in enumerate(paths)]


def _matching(text: str) -> list[Path]:
    """Returns the paths that a path, a run id or a pattern means. Windows' shells expand none."""
    path = on_disk(user_path(text))
    if path.exists():
        return [path]
    if matches := glob.glob(str(path)):
        return sorted(map(Path, matches), key=_natural_order)
    if (by_id := run_or_path(text)).exists():
        return [by_id]
    raise ModelError(
        f"There is no model at {text}. Give .onnx files, checkpoints, or runs' folders such as "
        "results/RUN_ID."
    )


def _kept_models(path: Path, behaviors: Collection[str]) -> list[Path]:
    """Returns the models that a run or a behavior keeps, without copies."""
    distinct: dict[bytes, Path] = {}
    for model in kept_models(path, behaviors):
        distinct.setdefault(_digest(model), model)
    return list(distinct.values()) or [path]


def _digest(model: Path) -> bytes:
    try:
        return hashlib.sha256(model.read_bytes()).digest()
    except OSError as error:
        raise ModelError(f"{model} cannot be read: {error.strerror or error}.") from None


def _playable(path: Path, scratch: Path) -> Path:
    """Returns the model that plays for `path`. A bad one is refused before anyone presses Play."""
    if is_checkpoint(path):
        numbered = newest_model(path.with_name(f"{path.name}.onnx"))
        path = numbered if numbered.is_file() else _exported(path, scratch)
    elif path.suffix == ".pt":
        twin = path.with_suffix(".onnx")
        if not twin.is_file() and path.name != NEWEST:
            raise ModelError(f"{path} has no {twin.name} beside it. Name another checkpoint.")
        path = twin if twin.is_file() else find_model(as_mlagents_left(path.parent))
    if path.is_file():
        load_model(path)
    elif not run_models(path):
        find_model(path)
    return path


def _exported(checkpoint: Path, scratch: Path) -> Path:
    start_tensorflow("cpu")
    from kerasrl.export.exporter import PolicyCopy

    saved, model = find_checkpoint(checkpoint, None), scratch / f"{checkpoint.name}.onnx"
    scratch.mkdir()
    policy = PolicyCopy(saved.behavior, saved.spec, saved.settings)
    policy.export(saved.read_variables(), saved.step, [model], None, None)
    return model


def _natural_order(path: Path) -> list[str]:
    """Returns a sort key by which step 900 comes before step 1000."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split("([0-9]+)", str(path))]
