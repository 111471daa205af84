"""`kerasrl train`, or `kerasrl-train`: trains, and then names the model to ship."""

import argparse
import logging
import os
import shlex
import subprocess
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from kerasrl.cli.flags import add_training_flags, settings_from_args
from kerasrl.envs.kinds import find_kind
from kerasrl.errors import ConfigError
from kerasrl.run.diagnosis.findings import Findings
from kerasrl.system.console import show_logs

if TYPE_CHECKING:
    from kerasrl.run.launch import BehaviorResult, TrainingResult

logger = logging.getLogger(__name__)

_ABORTED = 130
_SCORES = {
    "play": "Score: {}, over {:,} episodes that it played after training",
    "evaluation": "Score: {}, over {:,} episodes of its evaluation",
    "training": "Score: {}, over the {:,} episodes of training that led up to it",
    "rating": "ELO: {}, after {:,} games against its earlier selves",
    "validation": "Validation loss: {}, over {:,} held-out episodes",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_training_flags(parser)


def run(args: argparse.Namespace) -> int:
    settings = settings_from_args(args)
    show_logs(settings.debug)
    from kerasrl.system.stopping import StopRequest, stopping_on_signals

    stop, findings = StopRequest(), Findings(lambda step: resume_command(args.typed, step))
    # Ending at once is as safe as a power cut, and workers and players notice it by themselves.
    with stopping_on_signals(stop, abort=lambda: os._exit(_ABORTED)), findings:
        from kerasrl.run.launch import launch
        from kerasrl.store.resuming import CannotResume

        try:
            result = launch(settings, stop=stop, findings=findings)
        except CannotResume as refusal:
            start = ["--run-id", refusal.next_id, "--initialize-from", refusal.run_id]
            command = _command(args.typed, start)
            raise ConfigError(f"{refusal.problem} start a new run from it: {command}") from None
        if not settings.checkpoint_settings.inference:
            step_limit = "max_steps" if args.config and args.max_steps is None else "--max-steps"
            is_unity = find_kind(settings.env_settings.env_path).exports_for_unity
            _say_how_it_went(result, findings, args.typed, step_limit, is_unity=is_unity)
    return 0


def _say_how_it_went(
    result: "TrainingResult",
    findings: Findings,
    typed: Sequence[str],
    step_limit: str,
    *,
    is_unity: bool,
) -> None:
    from kerasrl.run.remaining import how_to_train_on

    if not result.behaviors:
        logger.info("Stopped before training began, so there was nothing to save.")
        return
    ending = "stopped" if result.was_stopped else "finished"
    hopeful = []
    for name, behavior in result.behaviors.items():
        how = "reached its target_reward" if behavior.reached_target else ending
        how = "reached a plateau" if behavior.reached_plateau else how
        lines = [f"'{name}' {how} at step {behavior.step}.", *_model_lines(behavior, is_unity)]
        if doubt := _why_steps_will_not_help(behavior, is_stuck=findings.is_stuck(name)):
            lines.append(doubt)
        else:
            hopeful.append(behavior)
        logger.info("%s", "\n  ".join(lines))
    if result.was_stopped:
        logger.info("To go on: %s", resume_command(typed))
    elif hopeful:
        limited = [x for x in hopeful if not x.reached_plateau]
        limits = {"target_reward" if x.reached_target else step_limit for x in limited}
        remedy = how_to_train_on(sorted(limits), at_plateau=len(limited) < len(hopeful))
        logger.info("To train on, %s, then: %s", remedy, resume_command(typed))


def _model_lines(behavior: "BehaviorResult", is_unity: bool) -> Iterator[str]:
    """Names the one file to ship, with its score."""
    from kerasrl.export.unity_check import package_files

    if not (model := behavior.onnx_to_ship):
        return
    # Without a game, nothing has told the Unity package, and some models differ between them.
    files = [f"{path} for {package}" for package, path in package_files(model).items()]
    yield f"Model to ship: {', or '.join(files) or model}"
    score, source = behavior.score, behavior.score_source
    if score and source and score.episodes:
        digits = 0 if source == "rating" else 3
        margin = "" if score.margin is None else f" +/- {score.margin:.{digits}f}"
        yield _SCORES[source].format(f"{score.mean:.{digits}f}{margin}", score.episodes)
        if source in ("play", "training") and not is_unity:
            yield "Its actions were drawn, as with `kerasrl evaluate --sample`."
    else:
        yield "It has no score yet. `kerasrl evaluate` plays it for one."
    if behavior.kept_onnx:
        names = ", ".join(path.name for path in behavior.kept_onnx)
        yield f"Kept from earlier tasks, in {behavior.kept_onnx[0].parent}: {names}"


def _why_steps_will_not_help(behavior: "BehaviorResult", *, is_stuck: bool) -> str | None:
    if is_stuck:
        return "More steps alone will not help it. See what was found, below."
    if behavior.score_source == "validation" and behavior.onnx_to_ship != behavior.onnx:
        return (
            "Later models did worse on the held-out episodes, so more steps would only overfit. "
            "Record more demonstrations, or go on in the game with --initialize-from."
        )
    if behavior.has_levelled_off and not (behavior.reached_plateau or behavior.reached_target):
        return "Its score had stopped rising, so more steps are unlikely to help."
    return None


def resume_command(typed: Sequence[str], step: int | None = None) -> str:
    return _command(typed, ["--resume"] if step is None else ["--resume-step", str(step)])


def _command(typed: Sequence[str], start: Sequence[str]) -> str:
    """Returns the command as typed, with `start` in place of the flags that start elsewhere."""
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
        elif _abbreviates(word, "--game-changed", "--g"):
            answer = word.partition("=")[2] or rest.pop(0)
            if answer != "yes":  # Said again, it would drop the replay and the best again.
                kept += ["--game-changed", answer]
        elif not (_abbreviates(word, "--force", "--f") or word in ("--resume", "--load")):
            kept.append(word)
    words = [*kept, *start, *rest]
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)


def _abbreviates(word: str, flag: str, shortest: str) -> bool:
    name = word.partition("=")[0]
    return flag.startswith(name) and name.startswith(shortest)
