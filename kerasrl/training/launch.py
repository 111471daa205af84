"""Starts a run. What can be refused is refused first, and the game loads while TensorFlow does."""

import contextlib
import logging
from collections.abc import Callable, Sequence

from kerasrl.acting.orders import Pool
from kerasrl.acting.pools import start_pool
from kerasrl.backend import start_tensorflow
from kerasrl.checkpoints.folder import RunFolder
from kerasrl.checkpoints.store import CheckpointStore, SavedRun
from kerasrl.envs.protocol import EnvRecipe
from kerasrl.errors import ConfigError
from kerasrl.reporting.console import ConsoleWriter
from kerasrl.reporting.summaries import StatsWriter, load_writer
from kerasrl.reporting.timers import Timers
from kerasrl.settings import RunSettings, missing_paths, resolve_seeds
from kerasrl.training.results import TrainingResult, read_results
from kerasrl.training.stopping import StopRequest

logger = logging.getLogger(__name__)

_SEED_STRIDE = 1_000_003  # A resumed run's games must not replay the episodes that it began with.


def launch(
    settings: RunSettings,
    *,
    stop: StopRequest,
    factory: Callable[..., object] | None = None,
    writers: Sequence[StatsWriter] = (),
) -> TrainingResult:
    """Trains to the end, or until `stop` is set."""
    _refuse_hopeless(settings)
    settings, timers = resolve_seeds(settings), Timers()
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(RunFolder(settings.checkpoint_settings))
        store = CheckpointStore(folder)
        saved = SavedRun({}, {})
        if folder.is_resumed:
            saved = store.resume(settings.checkpoint_settings.resume_step)
        is_over = _says_it_is_over(settings, saved)
        if is_over and _is_exported(folder, saved):
            return read_results(folder, store, saved.behaviors, was_stopped=False)

        writers = [ConsoleWriter(), *writers]
        for plugin in settings.stats_writers:
            writers.append(
                stack.enter_context(contextlib.closing(load_writer(plugin, folder.path)))
            )
        with timers.timed("starting"):
            pool = None
            if not is_over and not _is_offline(settings):
                pool = _start_workers(settings, folder, saved, factory)
                stack.callback(pool.close)
                stop.wake = pool.interrupt
            start_tensorflow(settings.torch_settings.device)
            from kerasrl.training.run import Run

            run = Run(settings, folder, store, saved, stop=stop, timers=timers, writers=writers)
            if pool is None:
                names = set(saved.behaviors if is_over else settings.behaviors)
                for name in sorted(names):
                    spec = saved.behaviors[name].spec if name in saved.behaviors else None
                    run.roster.add_behavior(name, spec, among=names)
        run.train(pool)
        logger.info("%s", timers.table())
        return read_results(folder, store, run.roster.trainers, was_stopped=stop.is_set())


def _refuse_hopeless(settings: RunSettings) -> None:
    if missing := missing_paths(settings):
        raise ConfigError("\n".join(missing))
    behaviors = [behavior for _, behavior in settings.each_behavior()]
    is_all_frozen = bool(behaviors) and all(behavior.frozen for behavior in behaviors)
    if is_all_frozen and not settings.checkpoint_settings.inference:
        raise ConfigError(
            "Every behavior is frozen, so nothing would learn. To only watch, add --inference."
        )


def _is_offline(settings: RunSettings) -> bool:
    """Cloning needs no game, so it does not wait for the Editor."""
    only_clones = all(behavior.trainer_type == "bc" for behavior in settings.behaviors.values())
    has_no_game = (
        settings.env_settings.kind == "editor" and not settings.checkpoint_settings.inference
    )
    return bool(settings.behaviors) and only_clones and has_no_game


def _start_workers(
    settings: RunSettings, folder: RunFolder, saved: SavedRun, factory: Callable[..., object] | None
) -> Pool:
    seed = settings.env_settings.seed + _SEED_STRIDE * (saved.run_state.get("resumes", -1) + 1)
    recipes = [
        EnvRecipe(
            settings=settings.env_settings,
            engine=settings.engine_settings,
            worker_id=worker_id,
            seed=(seed + worker_id) % 2**31,
            log_dir=folder.logs,
            factory=factory,
        )
        for worker_id in range(settings.env_settings.num_envs)
    ]
    return start_pool(recipes, threaded=settings.is_threaded)


def _says_it_is_over(settings: RunSettings, saved: SavedRun) -> bool:
    """Tells the user, too, if every behavior that was saved has reached its `max_steps`."""
    is_only = settings.env_settings.kind in ("gym", "pettingzoo") and len(saved.behaviors) == 1
    reached = []
    for name, behavior in saved.behaviors.items():
        given = settings.for_behavior(name, only_behavior=is_only, game_behaviors=saved.behaviors)
        if not given.frozen:
            if behavior.step < given.max_steps:
                return False
            reached.append(f"'{name}' is at step {behavior.step} of {given.max_steps}")
    if not reached or settings.checkpoint_settings.inference:
        return False
    logger.warning("This run is finished: %s. Raise max_steps to train on.", ", ".join(reached))
    return True


def _is_exported(folder: RunFolder, saved: SavedRun) -> bool:
    """False if the run was killed between its last save and that save's export."""
    learned = {name: x for name, x in saved.behaviors.items() if not x.settings.get("frozen")}
    return all(
        folder.numbered_model(name, behavior.step).exists() and folder.model(name).exists()
        for name, behavior in learned.items()
    )
