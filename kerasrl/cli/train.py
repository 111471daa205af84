"""`kerasrl train`, or `kerasrl-train`."""

import argparse
import logging
import os
import shlex
import subprocess
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from kerasrl.cli.flags import add_training_flags, settings_from_args
from kerasrl.diagnosis.findings import Findings
from kerasrl.errors import ConfigError
from kerasrl.reporting.console import show_logs

if TYPE_CHECKING:
    from kerasrl.training.results import BehaviorResult, TrainingResult

logger = logging.getLogger(__name__)

_ABORTED = 130


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_training_flags(parser)


def run(args: argparse.Namespace) -> int:
    settings = settings_from_args(args)
    show_logs(settings.debug)
    from kerasrl.training.stopping import StopRequest, stopping_on_signals

    stop, findings = StopRequest(), Findings(lambda step: resume_command(args.typed, step))
    # Ending at once is as safe as a power cut, and workers and players notice it by themselves.
    with stopping_on_signals(stop, abort=lambda: os._exit(_ABORTED)), findings:
        from kerasrl.checkpoints.resuming import CannotResume
        from kerasrl.training.launch import launch

        try:
            result = launch(settings, stop=stop, findings=findings)
        except CannotResume as refusal:
            start = ["--run-id", refusal.next_id, "--initialize-from", refusal.run_id]
            command = _command(args.typed, start)
            raise ConfigError(f"{refusal.problem} start a new run from it: {command}") from None
        if not settings.checkpoint_settings.inference:
            step_limit = "max_steps" if args.max_steps is None else "--max-steps"
            _say_how_it_went(result, args.typed, step_limit)
    return 0


def _say_how_it_went(result: "TrainingResult", typed: Sequence[str], step_limit: str) -> None:
    from kerasrl.training.remaining import how_to_train_on

    if not result.behaviors:
        logger.info("Stopped before training began, so there was nothing to save.")
        return
    ending = "stopped" if result.was_stopped else "finished"
    for name, behavior in result.behaviors.items():
        how = "reached its target_reward" if behavior.reached_target else ending
        how = "reached a plateau" if behavior.reached_plateau else how
        lines = [f"'{name}' {how} at step {behavior.step}."]
        if behavior.mean_reward is not None:
            lines[0] += f" Its last mean reward was {behavior.mean_reward:.3f}."
        if behavior.onnx:
            lines.append(f"  Model:      {behavior.onnx}")
        if behavior.best_onnx and (notes := _notes_on_best(behavior)):
            lines.append(f"  Best model: {behavior.best_onnx} ({notes})")
        if behavior.saved_model:
            lines.append(f"  SavedModel: {behavior.saved_model}")
        logger.info("%s", "\n".join(lines))
    limited = [x for x in result.behaviors.values() if not x.reached_plateau]
    limits = {"target_reward" if x.reached_target else step_limit for x in limited}
    remedy = how_to_train_on(sorted(limits), at_plateau=len(limited) < len(result.behaviors))
    advice = "To go on" if result.was_stopped else f"To train on, {remedy}, then"
    logger.info("%s: %s", advice, resume_command(typed))


def _notes_on_best(behavior: "BehaviorResult") -> str | None:
    if behavior.best_rating is not None:
        score = f"ELO {behavior.best_rating:.1f}"
    elif behavior.best_reward is not None:
        score = f"{behavior.best_reward:.3f}"
    else:
        return None
    return f"{score}, from before this resume" if behavior.best_predates_resume else score


def resume_command(typed: Sequence[str], step: int | None = None) -> str:
    return _command(typed, ["--resume"] if step is None else ["--resume-step", str(step)])


def _command(typed: Sequence[str], start: Sequence[str]) -> str:
    """The arguments as typed, with `start` in place of the flags that would start elsewhere."""
    kept, rest = ["kerasrl-train"], list(typed)
    while rest and not _abbreviates(rest[0], "--env-args", shortest="--env-"):
        word = rest.pop(0)
        if (
            _abbreviates(word, "--initialize-from", "--ini")
            or _abbreviates(word, "--resume-step", "--resume-")
            or ("--run-id" in start and _abbreviates(word, "--run-id", "--ru"))
        ):
            if "=" not in word:
                rest.pop(0)
        elif not (_abbreviates(word, "--force", "--f") or word in ("--resume", "--load")):
            kept.append(word)
    words = [*kept, *start, *rest]
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)


def _abbreviates(word: str, flag: str, shortest: str) -> bool:
    name = word.partition("=")[0]
    return flag.startswith(name) and name.startswith(shortest)
