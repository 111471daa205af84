"""The README's first command, and what a machine that is not set up is told."""

import re
import shutil

from windows_check.bench import Bench, StuckError
from windows_check.wine import PROJECT, windows_path

_CARTPOLE = windows_path(PROJECT / "config" / "gym" / "CartPole.yaml")
_SOLVED = 475  # Gymnasium's threshold for CartPole-v1.


def check_readme(bench: Bench) -> None:
    """`quickstart.py train`, in a copy of the project"""
    clone = bench.user / "kerasrl"
    ignored = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "results", "tests")
    shutil.copytree(PROJECT, clone, ignore=ignored)
    # Without a network, .venv sees the requirements that are installed, and pip adds the project.
    offline = {"PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0", "PYTHONPATH": ""}
    venv = [bench.python, "-m", "venv", "--system-site-packages", "--without-pip", ".venv"]
    with bench.started("venv", venv, cwd=clone, variables=offline) as command:
        if command.finish():
            raise StuckError("venv failed")
    first = [bench.python, "scripts/quickstart.py", "train"]
    with bench.started("quickstart", first, cwd=clone, variables=offline) as command:
        code = command.finish()
    has_model = (clone / "results" / "cartpole" / "CartPole-v1.onnx").exists()
    bench.check("`quickstart.py train` installs, trains and exports", code == 0 and has_model)
    best = max(map(float, re.findall(r"Mean Reward: (\d+\.\d+)", command.output)), default=0)
    bench.check("It solves CartPole", best >= _SOLVED, f"{best:.0f} of 500")


def check_messages(bench: Bench) -> None:
    """a path that is too long, and no Visual C++ runtime"""
    deep = bench.kerasrl("train", _CARTPOLE, "--results-dir", "x" * 200)
    with bench.started("long-path", deep) as command:
        is_told = command.finish() == 2 and "LongPathsEnabled" in command.output
    bench.check("A path that is too long is refused, with the remedy", is_told)

    short = bench.kerasrl("train", _CARTPOLE, "--max-steps", "1")
    with bench.started("runtime", short, absent_library="msvcp140") as command:
        is_told = command.finish() == 1 and "vc_redist" in command.output
    is_plain = "Traceback" not in command.output
    bench.check("A missing Visual C++ runtime is named, with no traceback", is_told and is_plain)
