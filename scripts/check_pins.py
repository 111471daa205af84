"""Checks that constraints.txt can be installed on each system and Python that kerasrl claims.

It needs `uv`, which the dev extra installs, and the package index. It installs nothing.
"""

import configparser
import os
import subprocess
import sys
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[1]
PLATFORMS = {
    "Windows": "x86_64-pc-windows-msvc",
    "macOS": "aarch64-apple-darwin",
    "Linux": "x86_64-manylinux_2_28",
}
OLDEST_MACOS = "14.0"


def main() -> int:
    setup = configparser.ConfigParser()
    setup.read(PROJECT / "setup.cfg", encoding="utf-8")
    prefix = "Programming Language :: Python :: "
    classifiers = setup["metadata"]["classifiers"].splitlines()
    versions = [line.removeprefix(prefix) for line in classifiers if line.startswith(prefix)]
    # What `quickstart.py test` installs, which includes what training needs.
    requirements = setup["options"]["install_requires"] + setup["options.extras_require"]["test"]
    failures = 0
    for system, platform in PLATFORMS.items():
        for version in versions:
            error = resolve(requirements, f"{version}.0", platform)
            print(f"{system}, Python {version}: {error or 'resolves'}", flush=True)
            failures += bool(error)
    return 1 if failures else 0


def resolve(requirements: str, python: str, platform: str) -> str:
    """Returns why the requirements cannot be installed from wheels, or "" if they can."""
    target = ["--python-version", python, "--python-platform", platform]
    pins = ["--constraint", "constraints.txt", "--only-binary", ":all:"]
    result = subprocess.run(
        [sys.executable, "-m", "uv", "pip", "compile", "-", "--quiet", *pins, *target],
        input=requirements,
        cwd=PROJECT,
        env=os.environ | {"MACOSX_DEPLOYMENT_TARGET": OLDEST_MACOS},
        capture_output=True,
        encoding="utf-8",
    )
    return (result.stderr.strip() or "uv failed") if result.returncode else ""


if __name__ == "__main__":
    sys.exit(main())
