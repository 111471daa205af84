"""Unity runs in which no name of a file, a run or a behavior is ASCII."""

import contextlib
import json
import re
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil
import yaml

from windows_check.bench import Bench, Command
from windows_check.wine import PROJECT, windows_path

BEHAVIOR, CONFIG, DEMO = "Läufer走", "réglages 設定.yaml", "démo 例.demo"
RESULTS, RUN_ID = "résultats", "опыт"
TRAIN = ("train", CONFIG, "--results-dir", RESULTS, "--run-id", RUN_ID)
GAME = ("--game", "Trek", "--behavior", BEHAVIOR)

_STAND_IN = (sys.executable, "-m", "tests.player", *GAME)
_TENSORBOARD, _TENSORBOARD_PORT = "kerasrl.system.tensorboard", 6006


def check_editor(bench: Bench) -> None:
    """Ctrl-C, --force, --resume, a closed window and export, with the Linux stand-in"""
    run = _set_up(bench)
    model = run / f"{BEHAVIOR}.onnx"
    with _playing(bench, "ctrl-c", []) as command:
        command.press("ctrl-c")
        code = command.finish()
    stopped = _number(r"stopped at step (\d+)", command)
    bench.check("Ctrl-C saves and exports", code == 0 and stopped and model.exists())
    noise = re.findall(r"(?im)^.*(?:tensorflow|absl|traceback).*", command.output)
    bench.check("TensorFlow prints nothing", not noise, "".join(noise[:1]))
    bench.check("No temporary file stays", not bench.litter(), ", ".join(bench.litter()))

    before, events = _files(run), list(run.glob("*/events.out.tfevents.*"))
    with bench.started("force", bench.kerasrl(*TRAIN, "--force"), held=events) as command:
        is_refused = command.finish() == 1 and "TensorBoard" in command.output
    bench.check("--force on an open file moves nothing", is_refused and _files(run) == before)

    with _playing(bench, "close", ["--resume"]) as command:
        command.press("close")
        command.finish()
    bench.check("--resume goes on", stopped and _number(r"from step (\d+)", command) == stopped)
    seen = _number(r"Step: (\d+)", command)

    with bench.started("export", bench.kerasrl("export", f"{RESULTS}/{RUN_ID}"), held=[model]) as x:
        code = x.finish()
    saved = _number(r"at step (\d+)", x)
    bench.check("Closing the window saves within its 5 s", saved >= seen > stopped)
    beside = model.with_suffix(".new.onnx")
    is_told = code == 0 and "open in another program" in x.output and beside.exists()
    bench.check("`kerasrl export` writes beside a model that is held open", is_told)
    played = subprocess.run(
        [*_STAND_IN, "--onnx", beside, "--episodes", "2"], cwd=PROJECT, capture_output=True
    )
    bench.check("The stand-in plays that model", played.returncode == 0)
    bench.check("None stays after the closed window", not bench.litter(), ", ".join(bench.litter()))


def check_player(bench: Bench) -> None:
    """two built players, Ctrl-Break and TensorBoard"""
    run = _set_up(bench)
    launcher = bench.user / "Jeu é 游戏" / "Jeu é.cmd"
    launcher.parent.mkdir()
    python = windows_path(bench.wine.python)
    launcher.write_text(f'@"{python}" -P -m tests.player %*\n', encoding="utf-8", newline="\r\n")
    players = ["--num-envs", "2", "--env", str(launcher.relative_to(bench.user))]
    arguments = [*TRAIN, *players, "--timeout-wait", "600", "--env-args", *GAME]
    with bench.started("ctrl-break", bench.kerasrl(*arguments)) as command:
        command.wait_for("Step:", times=3)
        command.press("ctrl-break")
        is_saved = command.finish() == 0 and (run / f"{BEHAVIOR}.onnx").exists()
    is_calm = not re.search("Restarting|exited with", command.output)
    bench.check("Ctrl-Break saves, and kills no worker", is_saved and is_calm)
    left = [x for x in psutil.process_iter(["cmdline"]) if _is_player(x.info["cmdline"], python)]
    bench.check("No player stays", not left)

    is_advised = f"python -m {_TENSORBOARD}" in command.output
    serve = ["-m", _TENSORBOARD, "--logdir", RESULTS, "--port", str(_TENSORBOARD_PORT)]
    with bench.started("tensorboard", [bench.python, *serve]) as command:
        command.wait_for("Press CTRL+C")
        is_shown = _wait_for_curves()
    bench.check("TensorBoard shows the run, started as advised", is_advised and is_shown)


def _set_up(bench: Bench) -> Path:
    """Writes the configuration and its demonstration, and returns where the run will be."""
    record = [*_STAND_IN, "--record", str(bench.user / DEMO), "--episodes", "2"]
    subprocess.run(record, cwd=PROJECT, check=True, capture_output=True)
    settings = {
        "trainer_type": "ppo",
        "hyperparameters": {"batch_size": 64, "buffer_size": 256},
        "network_settings": {"hidden_units": 16},
        "behavioral_cloning": {"demo_path": DEMO},
        "max_steps": 10**7,
        "summary_freq": 400,
        "time_horizon": 16,
    }
    text = yaml.safe_dump({"behaviors": {BEHAVIOR: settings}}, allow_unicode=True)
    (bench.user / CONFIG).write_text(text, encoding="utf-8")
    return bench.user / RESULTS / RUN_ID


@contextlib.contextmanager
def _playing(bench: Bench, name: str, flags: Sequence[str]) -> Iterator[Command]:
    """Starts a run in the Editor, and yields once it has trained a little."""
    with bench.started(name, bench.kerasrl(*TRAIN, *flags)) as command:
        command.wait_for("Press Play")
        play = [*_STAND_IN, "--tick-ms", "9", "--mlagents-port", "5004"]
        with subprocess.Popen(play, cwd=PROJECT, stderr=subprocess.DEVNULL) as editor:
            try:
                command.wait_for("Step:", times=3)
                yield command
            finally:
                editor.kill()


def _number(pattern: str, command: Command) -> int:
    """Returns the last such number that the command has printed, or 0."""
    return int([0, *re.findall(pattern, command.output)][-1])


def _files(run: Path) -> dict[Path, bytes]:
    return {x: x.read_bytes() for x in run.rglob("*") if x.is_file() and x.name != ".lock"}


def _is_player(command_line: list[str] | None, python: str) -> bool:
    return {python, "tests.player"} <= set(command_line or ())


def _wait_for_curves(seconds: int = 60) -> bool:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for _ in range(seconds):
        with opener.open(f"http://localhost:{_TENSORBOARD_PORT}/data/plugin/scalars/tags") as reply:
            if json.load(reply).get(f"{RUN_ID}\\{BEHAVIOR}"):
                return True
        time.sleep(1)
    return False
