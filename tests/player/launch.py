"""Makes the player startable the way a built game is."""

import shlex
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CONFIGS = Path(__file__).resolve().parent / "configs"


def player_executable(folder: Path, module: str = "tests.player") -> Path:
    """Writes a launcher into `folder` that runs `module` with this Python, and returns its path.

    It is written on demand because a clone may lose the executable bit. On Windows it is a batch
    file, and the player is then a child of the process that gets started.
    """
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    variables = {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    if sys.platform == "win32":
        path = folder / "Player.cmd"
        lines = ["@echo off", "chcp 65001 >nul"]
        lines += [f'set "{name}={value}"' for name, value in variables.items()]
        lines += [f'"{sys.executable}" -P -m {module} %*']
    else:
        path = folder / ("Player" if sys.platform == "darwin" else "Player.x86_64")
        lines = ["#!/bin/sh"]
        lines += [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]
        lines += [f'exec {shlex.quote(sys.executable)} -P -m {module} "$@"']
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    path.chmod(0o755)
    return path


if __name__ == "__main__":
    print(player_executable(Path(sys.argv[1])))
