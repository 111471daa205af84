"""What a program gets from `kerasrl.train`: calls of its callback, and the result."""

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import attrs
import numpy as np

from kerasrl.data.scores import Score
from kerasrl.errors import ConfigError
from kerasrl.run.scores.best import Record, Source, open_entry
from kerasrl.store.folder import RunFolder
from kerasrl.store.saves import CheckpointStore, SavedRun
from kerasrl.system.files import newest_model
from kerasrl.system.plugins import user_code
from kerasrl.system.statistics import Summary
from kerasrl.system.stopping import StopRequest

if TYPE_CHECKING:
    from kerasrl.export.trained_policy import TrainedPolicy
    from kerasrl.models.networks import KerasNetworks
    from kerasrl.run.trainer import Trainer


@attrs.frozen(kw_only=True)
class BehaviorResult:
    """A reward is None if no episode ended, and a path is None if there is no such model.

    Attributes:
        mean_reward: Per episode, own and group reward together, in the last summary.
        best_reward: The estimate by which the best model was chosen, unless it has a rating.
        reached_target: It ended at its `target_reward`.
        saved_model: The base path, which holds a folder per version.
        best_rating: The best model's ELO, if it was chosen in self-play.
        best_predates_resume: The best model is one from before this resume.
        reached_plateau: It ended because its score had stopped rising, by `stop_on_plateau`.
        onnx_to_ship: `onnx`, or `best_onnx` if that is the better model.
        score: That model's, if anything is known of it.
        score_source: What the score is. See `Source`.
        has_levelled_off: Its score had stopped rising, whether or not that ended it.
        kept_onnx: The models that passed a lesson, or were the best of an earlier task.
    """

    step: int
    mean_reward: float | None
    best_reward: float | None
    reached_target: bool
    onnx: Path | None
    best_onnx: Path | None
    saved_model: Path | None
    best_rating: float | None = None
    best_predates_resume: bool = False
    reached_plateau: bool = False
    onnx_to_ship: Path | None = None
    score: Score | None = None
    score_source: Source | None = None
    has_levelled_off: bool = False
    kept_onnx: Sequence[Path] = ()


@attrs.frozen(kw_only=True)
class TrainingResult:
    """What `kerasrl.train` returns.

    Attributes:
        path: The run's folder.
        behaviors: Those that have a checkpoint and are not frozen.
        was_stopped: By a signal or a callback, so that resuming would go on.
    """

    path: Path
    behaviors: Mapping[str, BehaviorResult]
    was_stopped: bool


def read_results(
    folder: RunFolder,
    store: CheckpointStore,
    behaviors: Iterable[str],
    *,
    at_target: Collection[str],
    at_plateau: Collection[str] = (),
    was_stopped: bool,
    resumed: SavedRun | None = None,
) -> TrainingResult:
    def if_there(path: Path) -> Path | None:
        return folder.shown(path) if path.exists() else None

    results = {}
    for name in behaviors:
        newest, best = store.newest(name), store.best(name)
        if newest:
            saved_best, saved_final = open_entry(folder, best), open_entry(folder, newest)
            score = saved_best.score if saved_best else {}
            # A run that was killed, or saved by an earlier release, has picked nothing.
            pick = (saved_final.counters.get("pick") if saved_final else None) or {}
            onnx = if_there(newest_model(folder.model(name)))
            best_onnx = if_there(newest_model(folder.best_model(name)))
            record = Record.from_json(pick["record"], newest.step) if pick.get("record") else None
            kept = (folder.kept_model(name, x, e.step) for e in store.kept(name) for x in e.labels)
            began = resumed.behaviors.get(name) if resumed else None
            results[name] = BehaviorResult(
                step=newest.step,
                mean_reward=newest.reward,
                best_reward=score.get("reward"),
                reached_target=name in at_target,
                reached_plateau=name in at_plateau,
                onnx=onnx,
                best_onnx=best_onnx,
                saved_model=if_there(folder.serving(name)),
                best_rating=score.get("rating"),
                onnx_to_ship=onnx if pick.get("is_final", True) else best_onnx,
                score=record.score if record else None,
                score_source=record.source if record else None,
                has_levelled_off=pick.get("has_levelled_off", False),
                kept_onnx=list(filter(None, map(if_there, kept))),
                best_predates_resume=bool(best and began and best.serial <= began.serial),
            )
        elif resumed and (theirs := resumed.behaviors.get(name)):
            results[name] = BehaviorResult(
                step=theirs.step,
                mean_reward=theirs.reward,
                best_reward=None,
                reached_target=False,
                onnx=if_there(folder.model(name)),
                onnx_to_ship=if_there(folder.model(name)),
                best_onnx=None,
                saved_model=None,
            )
    path = folder.shown(folder.path)
    return TrainingResult(path=path, behaviors=results, was_stopped=was_stopped)


Callback = Callable[[Summary], object] | Callable[[Summary, "TrainedPolicy"], object]


class CallbackWriter:
    """Gives it each summary, and the behavior's policy if it needs a second argument.

    Nothing learns while a summary is written, so the policy is the trainer's own, not a copy.
    """

    def __init__(self, callback: Callback, stop: StopRequest) -> None:
        self._callback: Callable[..., object] = callback
        self._stop = stop
        self._wants_policy = _needs_two_arguments(callback)
        self._networks: dict[str, KerasNetworks] = {}

    def expect_summary(self, trainer: "Trainer") -> None:
        if not self._wants_policy:
            return
        from kerasrl.models.networks import KerasNetworks

        if trainer.name not in self._networks:
            networks = KerasNetworks(trainer.policy, trainer.settings, trainer.variables)
            self._networks[trainer.name] = networks

    def write(self, summary: Summary) -> None:
        more = [self._policy(summary.behavior)] if self._wants_policy else []
        with user_code("The callback", may_exit=True):
            answer = self._callback(summary, *more)
        # A lambda returns whatever its one call does, such as the count of characters written.
        if answer is True or answer is np.True_:
            self._stop.set()

    def close(self) -> None:
        """A function has nothing to close."""

    def _policy(self, behavior: str) -> "TrainedPolicy":
        from kerasrl.export.trained_policy import TrainedPolicy

        networks = self._networks[behavior]
        return TrainedPolicy(networks, lambda: networks)


def _needs_two_arguments(function: Callback) -> bool:
    """A second one with a default, as in `lambda summary, run=run: …`, is the program's own."""
    if _takes(function, 1):
        return False
    if _takes(function, 2):
        return True
    raise ConfigError(
        f"callback is {function!r}. Give one function that takes (summary) or (summary, policy)."
    )


def _takes(function: Callback, count: int) -> bool:
    try:
        inspect.signature(function).bind(*[None] * count)
    except TypeError:
        return False
    except ValueError:  # Some built-in functions tell no signature.
        pass
    return True
