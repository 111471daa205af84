"""Starts a run. What can be refused is refused first, and the game starts before the slow imports."""

import contextlib
import logging
from collections.abc import Callable, Sequence
from pathlib import Path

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
from kerasrl.run.results import TrainingResult, read_results
from kerasrl.run.starting.sources import find_saves, secure_start
from kerasrl.settings import RunSettings, resolve_seeds
from kerasrl.store.folder import RunFolder, source_path
from kerasrl.store.open_run import OpenRun
from kerasrl.store.saves import CheckpointStore, SavedRun
from kerasrl.system.backend import start_tensorflow
from kerasrl.system.console import ConsoleWriter
from kerasrl.system.statistics import StatsWriter, load_writer
from kerasrl.system.stopping import StopRequest

logger = logging.getLogger(__name__)


def start_pool(recipes: Sequence[EnvRecipe], *, threaded: bool) -> Pool:
    """Starts one worker for each recipe, without waiting for its game.

    Args:
        threaded: Workers go on playing, under their latest orders, between collects.
    """
    if address := recipes[0].settings.ray_address:
        from kerasrl.rollout.ray_actors import RayActors

        return RemotePool(recipes, RayActors(address), threaded=threaded)
    if threaded or len(recipes) > 1:
        return RemotePool(recipes, Subprocesses(recipes[0].directory), threaded=threaded)
    return LocalPool(recipes[0])


_SEED_STRIDE = 1_000_003  # A resumed run's games must not replay the episodes that it began with.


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
        finished_by_us = {name for name in left.finished if store.newest(name)}
        if left.is_over:
            _say_it_is_over(left, saved)
            if all(is_exported(folder, store, name) for name in finished_by_us):
                names = sorted(left.finished)
                return read_results(
                    folder,
                    store,
                    names,
                    resumed=saved,
                    at_target=left.at_target,
                    at_plateau=left.at_plateau,
                    was_stopped=False,
                )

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
        return read_results(
            folder,
            store,
            names,
            resumed=saved,
            at_target=at_target,
            at_plateau=at_plateau,
            was_stopped=stop.is_set(),
        )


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
    """Cloning needs no game, so it does not wait for the Editor."""
    only_clones = all(behavior.algorithm.is_offline for behavior in settings.behaviors.values())
    kind = find_kind(settings.env_settings.env_path)
    has_no_game = kind.is_started_by_user and not settings.checkpoint_settings.inference
    return bool(settings.behaviors) and only_clones and has_no_game


def _recipes(
    settings: RunSettings, folder: RunFolder, saved: SavedRun, factory: Callable[..., object] | None
) -> list[EnvRecipe]:
    """A new run's games get its seed plus their worker's id, as they do from ML-Agents."""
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
    logger.warning("This run is finished: %s. %s to train on.", ", ".join(reasons), remedy)
