"""Starts a run, and reads its result.

Whatever can be refused is refused first, and the game starts before TensorFlow is imported.
"""

import contextlib
import functools
import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

import attrs

from kerasrl.data.scores import Score
from kerasrl.envs.kinds import find_kind, missing_paths, with_absolute_player
from kerasrl.envs.protocol import EnvRecipe
from kerasrl.errors import ConfigError
from kerasrl.evaluation.evaluator import Evaluator
from kerasrl.rollout.pool import LocalPool
from kerasrl.rollout.remote_pool import RemotePool
from kerasrl.rollout.requests import Pool
from kerasrl.rollout.subprocesses import Subprocesses
from kerasrl.run.diagnosis.findings import Findings
from kerasrl.run.remaining import (
    Remaining,
    check_networks,
    find_remaining,
    how_to_train_on,
    is_exported,
    without_outdated_targets,
)
from kerasrl.run.reports import Timers
from kerasrl.run.scores.best import Record, Source, open_entry
from kerasrl.run.starting.sources import find_saves, secure_start
from kerasrl.settings import RunSettings, resolve_seeds
from kerasrl.store.folder import RunFolder, source_path
from kerasrl.store.open_run import OpenRun
from kerasrl.store.saves import CheckpointStore, SavedRun
from kerasrl.system.backend import start_tensorflow
from kerasrl.system.console import ConsoleWriter
from kerasrl.system.files import newest_model
from kerasrl.system.statistics import StatsWriter, load_writer
from kerasrl.system.stopping import StopRequest

logger = logging.getLogger(__name__)

_SEED_STRIDE = 1_000_003  # A resumed run's games must not replay the episodes that it began with.


@attrs.frozen(kw_only=True)
class BehaviorResult:
    """How one behavior's training ended.

    A reward is None if no episode ended, and a path is None if there is no such model.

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
        score_source: "training", "play", "evaluation", "rating" or "validation".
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


def launch(
    settings: RunSettings,
    *,
    stop: StopRequest,
    findings: Findings,
    factory: Callable[..., object] | None = None,
    writers: Sequence[StatsWriter] = (),
) -> TrainingResult:
    """Trains to the end, or until `stop` is set."""
    _refuse_hopeless(settings)
    settings, timers = resolve_seeds(settings), Timers()
    with contextlib.ExitStack() as stack:
        # A game may change the working directory. The program's next run must find this one.
        stack.enter_context(contextlib.chdir(Path.cwd()))
        folder = stack.enter_context(OpenRun(settings.checkpoint_settings))
        store = CheckpointStore(folder)
        saved = SavedRun({}, {})
        if folder.is_resumed:
            saved = without_outdated_targets(settings, folder, find_saves(settings, folder, store))
        left = find_remaining(settings, saved)
        result = functools.partial(_read_results, folder, store, saved)
        finished_by_us = {name for name in left.finished if store.newest(name)}
        if left.is_over:
            _say_it_is_over(left, saved)
            if all(is_exported(folder, store, name) for name in finished_by_us):
                return result(sorted(left.finished), left.at_target, left.at_plateau)

        check_networks(settings, saved, left)
        secure_start(settings, folder)
        recipes = _recipes(settings, folder, saved, factory)  # Before any plug-in can chdir.
        evaluator = None
        if settings.evaluation and not settings.checkpoint_settings.inference:
            evaluator = stack.enter_context(contextlib.closing(Evaluator(settings, recipes[-1])))
        writers = [ConsoleWriter(), *writers]
        for plugin in settings.stats_writers:
            writers.append(
                stack.enter_context(contextlib.closing(load_writer(plugin, folder.output)))
            )
        with timers.timed("starting"):
            pool = None
            if not left.is_over and not _is_offline(settings):
                pool = start_pool(recipes, threaded=settings.is_threaded)
                stack.callback(pool.close)
                stop.wake = pool.interrupt
            start_tensorflow(settings.torch_settings.device)
            from kerasrl.run.loop import Run

            run = Run(
                settings,
                folder,
                store,
                saved,
                unfinished=left.unfinished if pool else (),
                stop=stop,
                findings=findings,
                timers=timers,
                writers=writers,
                evaluator=evaluator,
            )
            if pool is None:
                names = sorted(finished_by_us if left.is_over else settings.behaviors)
                for name in names:
                    spec = saved.behaviors[name].spec if store.newest(name) else None
                    run.registry.add_behavior(name, spec, among={*names, *saved.behaviors})
        run.train(pool)
        trainers = run.registry.trainers
        if trainers and not left.is_over:
            logger.info("%s", timers.table())
        names = [name for name, trainer in trainers.items() if not trainer.settings.frozen]
        names += sorted((left.finished | left.unfinished) - trainers.keys())
        at_target = left.at_target | {name for name, x in trainers.items() if x.has_reached_target}
        at_plateau = left.at_plateau | {name for name, x in trainers.items() if x.has_plateaued}
        return result(names, at_target, at_plateau, was_stopped=stop.is_set())


def start_pool(recipes: Sequence[EnvRecipe], *, threaded: bool) -> Pool:
    """Starts one worker for each recipe, without waiting for its game.

    Args:
        threaded: Workers go on playing, under their latest request, between collects.
    """
    if address := recipes[0].settings.ray_address:
        from kerasrl.rollout.ray_actors import RayActors

        return RemotePool(recipes, RayActors(address), threaded=threaded)
    if threaded or len(recipes) > 1:
        return RemotePool(recipes, Subprocesses(recipes[0].directory), threaded=threaded)
    return LocalPool(recipes[0])


def _read_results(
    folder: RunFolder,
    store: CheckpointStore,
    resumed: SavedRun,
    behaviors: Sequence[str],
    at_target: Collection[str],
    at_plateau: Collection[str],
    *,
    was_stopped: bool = False,
) -> TrainingResult:
    """Reads the result from the run's folder, so a run that was already over has one too."""

    def if_there(path: Path) -> Path | None:
        return folder.shown(path) if path.exists() else None

    results = {}
    for name in behaviors:
        began, best = resumed.behaviors.get(name), store.best(name)
        if not (newest := store.newest(name) or began):  # Only ML-Agents may have saved it.
            continue
        saved_best, saved_final = open_entry(folder, best), open_entry(folder, store.newest(name))
        best_score = saved_best.score if saved_best else {}
        onnx = if_there(newest_model(folder.model(name)))
        best_onnx = if_there(newest_model(folder.best_model(name)))
        # A run that was killed, or saved by an earlier release, has picked nothing.
        pick = (saved_final and saved_final.counters.get("pick")) or {}
        picked = onnx if pick.get("is_final", True) else best_onnx
        record = Record.from_json(pick["record"], 0) if picked and pick.get("record") else None
        kept = (folder.kept_model(name, x, e.step) for e in store.kept(name) for x in e.labels)
        results[name] = BehaviorResult(
            step=newest.step,
            mean_reward=newest.reward,
            best_reward=best_score.get("reward"),
            reached_target=name in at_target,
            reached_plateau=name in at_plateau,
            onnx=onnx,
            best_onnx=best_onnx,
            saved_model=if_there(folder.serving(name)),
            best_rating=best_score.get("rating"),
            onnx_to_ship=picked or onnx,
            score=record.score if record else None,
            score_source=record.source if record else None,
            has_levelled_off=pick.get("has_levelled_off", False),
            kept_onnx=list(filter(None, map(if_there, kept))),
            best_predates_resume=bool(best and began and best.serial <= began.serial),
        )
    path = folder.shown(folder.path)
    return TrainingResult(path=path, behaviors=results, was_stopped=was_stopped)


def _refuse_hopeless(settings: RunSettings) -> None:
    if missing := missing_paths(settings):
        raise ConfigError("\n".join(missing))
    given = settings.checkpoint_settings
    if settings.evaluation and not given.inference:
        settings.evaluation.refuse_editor(settings.env_settings)
    if given.initialize_from and not given.resume:
        source = source_path(given.results_dir, given.initialize_from)
        if not source.exists():
            raise ConfigError(
                f"There is no run '{given.initialize_from}' to initialize from: {source} does not "
                "exist. Check --initialize-from and --results-dir."
            )
    behaviors = [behavior for _, behavior in settings.each_behavior()]
    is_all_frozen = bool(behaviors) and all(behavior.frozen for behavior in behaviors)
    if is_all_frozen and not given.inference:
        raise ConfigError(
            "Every behavior is frozen, so nothing would learn. To only watch, add --inference."
        )


def _is_offline(settings: RunSettings) -> bool:
    """Whether the run only clones, and so need not wait for the Editor."""
    only_clones = all(behavior.algorithm.is_offline for behavior in settings.behaviors.values())
    kind = find_kind(settings.env_settings.env_path)
    has_no_game = kind.is_started_by_user and not settings.checkpoint_settings.inference
    return bool(settings.behaviors) and only_clones and has_no_game


def _recipes(
    settings: RunSettings, folder: RunFolder, saved: SavedRun, factory: Callable[..., object] | None
) -> list[EnvRecipe]:
    """Returns each worker's recipe. A new run adds the worker's id to its seed, like ML-Agents."""
    env, resumes = settings.env_settings, saved.resumes
    return [
        EnvRecipe(
            settings=with_absolute_player(env),
            engine=settings.engine_settings,
            worker_id=worker_id,
            seed=(env.seed + _SEED_STRIDE * resumes + worker_id) % 2**31,
            resumes=resumes,
            directory=None if env.ray_address else Path.cwd(),
            log_dir=folder.logs,
            factory=factory,
        )
        for worker_id in range(env.num_envs)
    ]


def _say_it_is_over(left: Remaining, saved: SavedRun) -> None:
    reasons = [
        f"'{name}' is at step {saved.step(name)} of {max_steps}"
        for name, max_steps in left.at_max_steps.items()
    ]
    reasons += [f"'{name}' has reached its target_reward" for name in sorted(left.at_target)]
    limits = {"max_steps": left.at_max_steps, "target_reward": left.at_target}
    reasons += [f"the score of '{name}' has stopped rising" for name in sorted(left.at_plateau)]
    to_raise = [key for key, behaviors in limits.items() if behaviors]
    remedy = how_to_train_on(to_raise, at_plateau=bool(left.at_plateau)).capitalize()
    message = f"This run is finished: {', '.join(reasons)}. {remedy} to train on."
    if left.at_target or left.at_plateau:  # It does not connect, so it cannot notice an edit.
        message += " If you have edited the game since, add --game-changed yes."
    logger.warning("%s", message)
