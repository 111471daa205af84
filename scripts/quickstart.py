"""Sets up .venv in this clone, then trains CartPole or runs the tests. Needs nothing but Python.

usage: python scripts/quickstart.py train [flags of kerasrl-train]
       python scripts/quickstart.py test [arguments of pytest]
       python scripts/quickstart.py dev    (only installs, with the linters too)
"""

import hashlib
import os
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

OLDEST_PYTHON, NEWEST_PYTHON = (3, 11), (3, 14)
PROJECT = Path(__file__).resolve().parents[1]
VENV = PROJECT / ".venv"
PROGRAMS = VENV / ("Scripts" if os.name == "nt" else "bin")
PYTHON = PROGRAMS / ("python.exe" if os.name == "nt" else "python")
STAMP = VENV / "quickstart.txt"
# What each command installs. Each includes those above it.
TARGETS = {"train": ".", "test": ".[test]", "dev": ".[dev]"}


def main() -> None:
    command, *arguments = sys.argv[1:] or [""]
    if command not in TARGETS:
        sys.exit(__doc__)
    if not OLDEST_PYTHON <= sys.version_info[:2] <= NEWEST_PYTHON:
        sys.exit(
            f"kerasrl needs Python 3.11 to 3.14, and this is {sysconfig.get_python_version()}. "
            "Run this with one of those, such as python3.13 or, on Windows, py -3.13."
        )
    os.chdir(PROJECT)
    set_up(command)
    if command == "train":
        # A repeat starts afresh. With --resume, which --force would contradict, it goes on.
        goes_on = any(word.startswith(("--resume", "--inference")) for word in arguments)
        flags = ["--run-id", "cartpole", *([] if goes_on else ["--force"]), *arguments]
        hand_over([str(PROGRAMS / "kerasrl-train"), "config/gym/CartPole.yaml", *flags])
    elif command == "test":
        hand_over([str(PYTHON), "-m", "pytest", "-n", "2", *arguments])


def set_up(command: str) -> None:
    """Makes .venv and installs into it, unless it holds what `command` needs already."""
    described = b"".join((PROJECT / name).read_bytes() for name in ("setup.cfg", "constraints.txt"))
    # The path counts too, since a virtual environment does not survive a move.
    state = hashlib.sha256(os.fsencode(PROJECT) + described).hexdigest()
    commands = list(TARGETS)
    enough = [f"{name} {state}" for name in commands[commands.index(command) :]]
    if PYTHON.exists() and STAMP.exists() and STAMP.read_text(encoding="utf-8") in enough:
        return
    print(f"Installing into {VENV}. The first time takes a few minutes.", flush=True)
    if not PYTHON.exists():
        run([sys.executable, "-m", "venv", "--clear", str(VENV)])
    if subprocess.run([PYTHON, "-c", "import pip"], capture_output=True).returncode:
        run([str(PYTHON), "-m", "ensurepip"])
    run([str(PYTHON), "-m", "pip", "install", "-c", "constraints.txt", "-e", TARGETS[command]])
    STAMP.write_text(enough[0], encoding="utf-8")


def run(command: list[str]) -> None:
    if subprocess.run(command).returncode:
        sys.exit(f"This step failed, for the reason above: {subprocess.list2cmdline(command)}")


def hand_over(command: list[str]) -> None:
    """Leaves Ctrl-C and the exit code to `command`, which needs time to save."""
    # The program and those that it starts see .venv as if it had been activated.
    os.environ["PATH"] = os.pathsep.join([str(PROGRAMS), os.environ.get("PATH", os.defpath)])
    if os.name != "nt":
        os.execv(command[0], command)
    # Windows cannot replace a process. Its console sends Ctrl-C to both, so this one only waits.
    for name in ("SIGINT", "SIGBREAK"):
        signal.signal(getattr(signal, name), lambda *_: None)
    sys.exit(subprocess.run(command).returncode)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
