"""Trains a table of tasks by seeds, and reports scores, steps to the goal and CPU a step.

    python scripts/benchmark.py learn typical harder --jobs 2
    python scripts/benchmark.py learn Kart --label old --checkout ../old
    python scripts/benchmark.py learn Kart --label wide --set critic_units=256 --against main old

A label names a variant: its --set and --trainer, and a copy of kerasrl that is taken at the label's
first run, so that the checkout may be edited meanwhile. After a change, use a new label. Finished
runs are kept, so the command can be stopped and run again. The tasks are in tasks.yaml.
"""

import argparse
import json
import re
import shutil
import signal
import sys
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import attrs
import filelock

from . import flags
from .learn_report import Row, draw_curves, format_run, format_table
from .processes import ROOT, RunError
from .tasks import AS_CONFIGURED, TASKS, Run, Task, load_tasks


def main(parser: argparse.ArgumentParser, argv: Sequence[str]) -> int:
    args = _parse_arguments(parser, argv)
    try:
        tasks = select(load_tasks(args.tasks), args.names)
        tasks = [
            attrs.evolve(x, steps=args.steps or x.steps, trainer=args.trainer or x.trainer)
            for x in tasks
        ]
        is_whole = args.report_only or _run_missing(tasks, args)
    except (RunError, OSError) as error:
        sys.exit(f"{error}.")
    rows = read_rows(args.folder, tasks, [args.label, *args.against])
    if not rows:
        sys.exit(f"{args.folder} holds no finished run of these tasks, steps and labels.")
    print(f"\n{format_table(rows)}")
    draw_curves(rows, picture := args.folder / args.label / "curves.png")
    print(f"\nThe curves are in {picture}.")
    return 0 if is_whole else 1


def select(tasks: Mapping[str, Task], names: Sequence[str]) -> list[Task]:
    """The tasks that `names` name, themselves or by their group, in that order."""
    chosen: dict[str, Task] = {}
    for name in names:
        found = {key: task for key, task in tasks.items() if name in (key, task.group)}
        if not found:
            known = [*dict.fromkeys(task.group for task in tasks.values()), *tasks]
            raise RunError(f"There is no group or task {name!r}. Choose from {', '.join(known)}")
        chosen |= found
    return list(chosen.values())


def open_variant(folder: Path, checkout: Path, options: Mapping[str, object]) -> Path:
    """Returns the variant's own copy of the checkout, which is made at the first call."""
    record, copy = folder / "variant.json", folder / "checkout"
    variant = {"checkout": str(checkout), **options}
    folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder / "variant.lock"):
        if not record.exists():
            shutil.rmtree(copy, ignore_errors=True)
            shutil.copytree(checkout / "kerasrl", copy / "kerasrl")
            record.write_text(json.dumps(variant), encoding="utf-8")
    if (recorded := json.loads(record.read_bytes())) != variant:
        raise RunError(
            f"The label {folder.name!r} stands for {recorded}. "
            f"Repeat those flags, choose another --label, or delete {folder}"
        )
    if _sources(checkout) != _sources(copy):
        print(f"{checkout} has changed, and {folder.name!r} goes on with its earlier copy.")
    return copy


def read_rows(folder: Path, tasks: Sequence[Task], labels: Sequence[str]) -> list[Row]:
    """Every finished seed of each task, under each label that has one."""
    rows = []
    for task in tasks:
        for label in dict.fromkeys(labels):
            paths = _task_folder(folder / label, task).glob("*/result.json")
            if runs := {int(path.parent.name): json.loads(path.read_bytes()) for path in paths}:
                rows.append(Row(task, label, dict(sorted(runs.items()))))
    return rows


def _run_missing(tasks: Sequence[Task], args: argparse.Namespace) -> bool:
    """Returns whether no run failed or was stopped."""
    folder, stop = args.folder / args.label, threading.Event()
    checkout = open_variant(folder, args.checkout, {"set": args.set, "trainer": args.trainer})
    runs = [
        Run(
            task=task,
            seed=seed,
            folder=_task_folder(folder, task) / str(seed),
            checkout=checkout,
            assignments=args.set,
            stop=stop,
        )
        for seed in args.seeds
        for task in tasks
    ]
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that no run is left going.
    with ThreadPoolExecutor(args.jobs) as pool:
        try:
            return sum(pool.map(lambda run: _finish(run, keep=args.keep), runs)) == len(runs)
        except KeyboardInterrupt:
            print("Stopped. Run this again to go on.")
            return False
        finally:
            stop.set()


def _finish(run: Run, *, keep: bool) -> bool:
    """Does a run, unless it is done or another process is at it. Returns False if it fails."""
    result, title = run.folder / "result.json", f"{run.task.name}, seed {run.seed}"
    run.folder.parent.mkdir(parents=True, exist_ok=True)
    try:
        with filelock.FileLock(run.folder.with_suffix(".lock"), blocking=False):
            if not result.exists():
                figures = run.measure()
                draft = result.with_suffix(".tmp")
                draft.write_text(json.dumps(figures), encoding="utf-8")
                draft.replace(result)
                if not keep:
                    run.drop_checkpoints()
                print(f"{title}: {format_run(figures)}", flush=True)
    except filelock.Timeout:
        print(f"{title} is left to the process that is running it.", flush=True)
    except (RunError, OSError, ValueError, KeyError) as error:
        print(f"{title} gave no result: {error}", flush=True)
        return False
    return True


def _task_folder(variant: Path, task: Task) -> Path:
    return variant / f"{task.name}-{task.steps}"


def _sources(checkout: Path) -> dict[Path, bytes]:
    return {x.relative_to(checkout): x.read_bytes() for x in checkout.glob("kerasrl/**/*.py")}


def _label(text: str) -> str:
    if not re.fullmatch(r"\w[\w.=+-]*", text):
        raise argparse.ArgumentTypeError("must be a name of letters, digits and . = + - _")
    return text


def _parse_arguments(parser: argparse.ArgumentParser, argv: Sequence[str]) -> argparse.Namespace:
    add = parser.add_argument
    add(
        "names",
        nargs="*",
        default=["outside", "typical", "harder"],
        metavar="NAME",
        help="tasks or groups (default: outside typical harder)",
    )
    flags.add_seeds(parser)
    add("--jobs", type=flags.count, default=1, metavar="N", help="runs at a time (default: 1)")
    add("--steps", type=flags.count, metavar="N", help="in place of each task's own")
    add("--label", type=_label, default="main", help="the variant's name (default: main)")
    flags.add_checkout(parser)
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="as for kerasrl train")
    add("--trainer", help=f"in place of each task's; {AS_CONFIGURED!r} is its configuration's")
    add("--against", nargs="+", type=_label, default=[], metavar="LABEL", help="report these too")
    add("--report-only", action="store_true", help="run nothing")
    add("--keep", action="store_true", help="keep the checkpoints, and not only the models")
    add("--tasks", type=Path, default=TASKS, metavar="FILE", help="another table of tasks")
    folder = ROOT / "build" / "learn"
    add("--folder", type=flags.absolute, default=folder, help="(default: build/learn)")
    return parser.parse_args(argv)
