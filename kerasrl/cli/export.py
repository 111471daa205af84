"""`kerasrl export`: makes the models of a kept checkpoint again, with no environment."""

import argparse
import contextlib
import functools
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import attrs

from kerasrl.cli.flags import add_unity_package
from kerasrl.data.specs import BehaviorSpec, ExportTarget
from kerasrl.errors import ConfigError, ExportError
from kerasrl.system.files import newest_model, scratch_folder, user_path

if TYPE_CHECKING:
    from kerasrl.store.checkpoint import SavedBehavior

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "run",
        metavar="RUN",
        help="a run's folder (or its id, under ./results), a behavior's folder or one checkpoint",
    )
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--step", type=int, metavar="N", help="this step, not the newest")
    which.add_argument("--best", action="store_true", help="the one with the best score")
    what = parser.add_mutually_exclusive_group()
    what.add_argument(
        "--to",
        metavar="DIR",
        help="publish a SavedModel as the next version of this base path; the run is not changed",
    )
    what.add_argument(
        "--serve",
        action="store_true",
        help="make an older checkpoint the run's highest SavedModel version, which a server takes",
    )
    what.add_argument(
        "--deterministic",
        action="store_true",
        help="write NAME-deterministic.onnx, which plays the likeliest actions on any package",
    )
    parser.add_argument("--behavior", metavar="NAME", help="only this one of the run's behaviors")
    add_unity_package(parser, "export for it, not for the one that the run was trained with")
    parser.add_argument("--debug", action="store_true", help="show tracebacks and more messages")


def run(args: argparse.Namespace) -> int:
    from kerasrl.store.folder import RunFolder
    from kerasrl.store.open_run import locked

    checkpoints = _choose(args)
    destination = None if args.to is None else user_path(args.to)
    run_folder = checkpoints[0].path.parent.parent
    try:
        with contextlib.ExitStack() as held:
            if destination is None and RunFolder(run_folder).is_run():
                remedy = "Wait until it ends, or publish somewhere else with --to DIR."
                held.enter_context(locked(run_folder, remedy))
            for saved in checkpoints:
                _export(saved, destination, args)
    except OSError as error:
        raise ExportError(
            f"Could not write {error.filename or destination or run_folder}: "
            f"{error.strerror or error}. Make sure that it is a writable place with room to spare."
        ) from error
    return 0


def _choose(args: argparse.Namespace) -> list["SavedBehavior"]:
    """Returns one checkpoint of each behavior that is meant, before anything is written."""
    from kerasrl.store.finding import find_checkpoint
    from kerasrl.store.folder import RunFolder, run_or_path

    path = Path(os.path.abspath(run_or_path(args.run)))
    names: list[str | None] = [args.behavior]
    if args.behavior is None:
        names = [*RunFolder(path).behaviors()] or names
    if args.to is not None and len(names) > 1:
        raise ConfigError(
            f"--to serves one model, but {path} has the behaviors "
            f"{', '.join(map(repr, names))}. Choose one with --behavior."
        )
    try:
        checkpoints = [find_checkpoint(path, n, step=args.step, best=args.best) for n in names]
    except ConfigError as error:
        if len(names) > 1:
            raise ConfigError(f"{error} To export one behavior alone, add --behavior.") from None
        raise
    if args.behavior not in (None, checkpoints[0].behavior):
        raise ConfigError(
            f"{path} holds '{checkpoints[0].behavior}', not '{args.behavior}'. "
            "Give the run's folder, or leave out --behavior."
        )
    return checkpoints


def _export(saved: "SavedBehavior", destination: Path | None, args: argparse.Namespace) -> None:
    from kerasrl.system.backend import start_tensorflow

    start_tensorflow("cpu")
    from kerasrl.export import unity_check
    from kerasrl.export.exporter import PolicyCopy
    from kerasrl.export.onnx_file import read_onnx
    from kerasrl.store.finding import model_paths
    from kerasrl.store.folder import BEST, serving_path

    is_best = args.best or (saved.is_best and args.run.endswith(f"{BEST}.onnx"))
    is_outdated = saved.spec.target is ExportTarget.UNITY or _has_assumed_scale(saved.spec)
    spec = _with_latest_game(saved) if is_best or is_outdated else saved.spec
    spec = attrs.evolve(spec, target=args.unity_package or spec.target)
    policy = PolicyCopy(saved.behavior, spec, saved.settings)
    export = functools.partial(policy.export, saved.read_variables(), saved.step)
    paths, version = [] if destination else model_paths(saved, best=is_best), None
    if args.deterministic:
        with scratch_folder() as scratch:
            export([scratch / "model.onnx"], None, None)
            paths = [unity_check.write_deterministic(read_onnx(scratch / "model.onnx"), paths[0])]
    elif destination or args.serve or _is_latest(saved):
        version = export(paths, destination or serving_path(saved.path.parent), None)
    else:
        export(paths, None, None)
        logger.info("It is an older checkpoint, so what is served stays. --serve changes that.")
    for path in filter(None, [*map(newest_model, paths), version]):
        logger.info("Exported '%s' at step %d to %s", saved.behavior, saved.step, path)
    if paths and spec.target.is_unity:
        unity_check.write_package_files(paths[0])
        files = unity_check.package_files(paths[0])
        logger.info("%s", _describe_package(spec, files, is_chosen=bool(args.unity_package)))
    if _has_assumed_scale(spec):
        logger.info(
            "'%s' trained on a third of its Grid Sensor's values, so the model divides them by 3. "
            "If that sensor's Compression Type is None, it did not: resume the run once instead.",
            saved.behavior,
        )


def _is_latest(saved: "SavedBehavior") -> bool:
    """Whether no later checkpoint lies beside it, in a run or in a copy of a behavior's folder."""
    from kerasrl.store.finding import find_checkpoint, is_newest

    return is_newest(saved) and find_checkpoint(saved.path.parent, None).serial == saved.serial


def _has_assumed_scale(spec: BehaviorSpec) -> bool:
    return any(sensor.divisor_is_assumed for sensor in spec.sensors)


def _with_latest_game(saved: "SavedBehavior") -> BehaviorSpec:
    """Returns its spec, for the package and the order of sensors of the run's last resume."""
    from kerasrl.data.alignment import as_fed_by
    from kerasrl.store.finding import newest_beside

    game = newest_beside(saved).spec
    return as_fed_by(game, saved.spec) if game.fits(saved.spec) else saved.spec


def _describe_package(spec: BehaviorSpec, files: Mapping[str, Path], *, is_chosen: bool) -> str:
    from kerasrl.export.onnx_file import entity_inputs
    from kerasrl.export.unity_check import PACKAGE_NAMES

    if spec.target is ExportTarget.UNITY:
        choices = ", or ".join(f"{path} for {name}" for name, path in files.items())
        advice = f"Give Unity {choices}." if files else "The ONNX file suits every one."
        return f"The run records no ML-Agents package. {advice}"
    name = PACKAGE_NAMES[spec.target]
    reason = "as --unity-package asks" if is_chosen else "as the game announced"
    others = (
        "It has entities, so another package needs another file: see --unity-package."
        if entity_inputs(spec)
        else "Its inputs are the same for every package."
    )
    return f"The ONNX file is for Unity's ML-Agents {name} ({reason}). {others}"
