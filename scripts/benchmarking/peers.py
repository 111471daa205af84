"""The trainers that kerasrl is compared with, each in its own environment, and the machine."""

import contextlib
import json
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import psutil

from .processes import RunError, clean_environment

OURS = "kerasrl"
TRAINERS = {OURS: "kerasrl", "mlagents": "ML-Agents", "sb3": "Stable-Baselines3", "sbx": "SBX"}
PEER_OF_SIDE = {"mlagents": "mlagents", "sb3": "sb3", "sbx": "sb3"}

_REQUIREMENTS = {
    "mlagents": ["torch==2.2.2", "mlagents==1.1.0", "setuptools<70"],
    "sb3": [
        "torch==2.13.0",
        "stable-baselines3==2.9.2",
        "sbx-rl==0.28.0",
        "jax==0.10.2",
        "gymnasium[mujoco]==1.4.0",
    ],
}
# For each side: the modules that it needs, and the distributions that the report names.
_CONTENTS = {
    "kerasrl": ("tensorflow, keras, kerasrl.api", ["kerasrl", "tensorflow", "onnxruntime"]),
    "mlagents": ("mlagents.trainers.learn", ["mlagents", "torch"]),
    "sb3": ("stable_baselines3", ["stable-baselines3", "torch", "gymnasium"]),
    "sbx": ("sbx", ["sbx-rl", "jax", "gymnasium"]),
}


def python_of(side: str, peers: Path) -> Path:
    if side not in PEER_OF_SIDE:
        return Path(sys.executable)
    folder = peers / PEER_OF_SIDE[side]
    if sys.platform != "win32":
        return folder / "bin" / "python"
    return folder / "python.exe" if side == "mlagents" else folder / "Scripts" / "python.exe"


def prepare(side: str, peers: Path) -> dict[str, str]:
    """Installs the side if it is missing, and returns its versions.

    Importing it here also warms the caches, so that its first run is like its others.
    """
    python = python_of(side, peers)
    try:
        return _versions(side, python)
    except RunError:
        if side not in PEER_OF_SIDE:
            raise
    peer = PEER_OF_SIDE[side]
    print(f"Setting up {peers / peer}", flush=True)
    if not python.exists():
        _install(_creation(peer, peers / peer))
    _install([str(python), "-m", "pip", "install", *_REQUIREMENTS[peer]])
    return _versions(side, python)


def describe_hardware() -> str:
    processor = platform.processor() or "An unnamed processor"
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text(encoding="utf-8").splitlines():
            if line.startswith("model name"):
                processor = line.partition(":")[2].strip()
    memory = f"{psutil.virtual_memory().total / 1e9:.0f} GB of memory"
    system = f"{platform.system()} {platform.machine()}"
    return f"{processor}, {psutil.cpu_count()} logical cores, {memory}, {system}"


def _creation(peer: str, folder: Path) -> list[str]:
    if peer == "sb3":
        return [sys.executable, "-m", "venv", str(folder)]
    conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if conda is None:
        raise RunError("ML-Agents needs Python 3.10.12. Install micromamba, mamba or conda")
    channel = ["--override-channels", "-c", "conda-forge"]
    return [conda, "create", "-y", "-p", str(folder), *channel, "python=3.10.12", "pip"]


def _install(command: list[str]) -> None:
    if status := subprocess.call(command):
        raise RunError(f"`{' '.join(command)}` ended with status {status}")


def _versions(side: str, python: Path) -> dict[str, str]:
    if not python.exists():
        raise RunError(f"there is no {python}")
    modules, names = _CONTENTS[side]
    program = (
        f"import importlib.metadata, json, platform, {modules}\n"
        f"versions = {{name: importlib.metadata.version(name) for name in {names}}}\n"
        "print(json.dumps(versions | {'Python': platform.python_version()}))"
    )
    done = subprocess.run(
        [python, "-c", program], env=clean_environment(os.environ), capture_output=True, text=True
    )
    if done.returncode:
        raise RunError(f"{python} cannot import {modules}: {done.stderr[-300:].strip()}")
    return json.loads(done.stdout.splitlines()[-1])
