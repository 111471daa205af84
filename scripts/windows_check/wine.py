"""Windows' own CPython and packages, in one folder, run by Wine."""

import configparser
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
PYTHON_VERSION = "3.12"

# pip judges markers by this system, so it misses what pytest needs only on Windows.
_FOR_THE_TESTS = ["colorama", "hypothesis", "pettingzoo", "pytest"]
# With Wine's own C runtime, NumPy aborts.
_MICROSOFTS_LIBRARIES = (
    "ucrtbase,msvcp140,msvcp140_1,msvcp140_2,msvcp140_atomic_wait,"
    "vcruntime140,vcruntime140_1,concrt140"
)


class Wine:
    """A Wine prefix with Python and the requirements, under `home`. It takes about 4 GB."""

    def __init__(self, home: Path) -> None:
        self.home = home.absolute()
        self.python = self.home / "python" / "python.exe"
        self.variables = os.environ | {
            "WINEPREFIX": str(self.home / "prefix"),
            "WINEDEBUG": "-all",
            "WINEDLLOVERRIDES": f"mscoree=;mshtml=;winedbg.exe=d;{_MICROSOFTS_LIBRARIES}=n,b",
            "LANG": "C.UTF-8",
            "PATH": f"/usr/lib/wine:{os.environ['PATH']}",  # Where Debian keeps wine64.
            "PYTHONPATH": windows_path(PROJECT),
        }
        self.variables.pop("PYTHONDONTWRITEBYTECODE", None)

    def missing_programs(self) -> list[str]:
        needed = ("wine64", "wineserver", "micromamba", "unshare", "ip")
        return [name for name in needed if not shutil.which(name, path=self.variables["PATH"])]

    def install(self) -> None:
        """Downloads Python and the requirements, unless they are there as the project pins them."""
        requirements = [*_requirements(), *_FOR_THE_TESTS]
        pins = PROJECT / "constraints.txt"
        state = hashlib.sha256(" ".join(requirements).encode() + pins.read_bytes()).hexdigest()
        root, stamp = self.python.parent, self.home / "installed.txt"
        if stamp.exists() and stamp.read_text(encoding="utf-8") == state:
            return
        shutil.rmtree(root, ignore_errors=True)
        packages = root / "Lib" / "site-packages"
        conda = ["micromamba", "create", "-y", "-p", str(root), "--platform", "win-64"]
        conda += ["-c", "conda-forge", f"python={PYTHON_VERSION}", "vc14_runtime", "ucrt"]
        pip = [sys.executable, "-m", "pip", "install", "--no-compile", "--target", str(packages)]
        pip += ["--platform", "win_amd64", "--python-version", PYTHON_VERSION]
        pip += ["--only-binary=:all:", "-c", str(pins), *requirements]
        subprocess.run(conda, check=True)
        subprocess.run(pip, check=True)
        shutil.rmtree(root / "lib", ignore_errors=True)  # Wine would take it for Lib.
        # Wine 8 lacks VariantToString, which _wmi needs, and CopyFile2.
        (root / "DLLs" / "_wmi.pyd").unlink()
        (packages / "wine.pth").write_text("import _winapi; del _winapi.CopyFile2\n", "utf-8")
        stamp.write_text(state, encoding="utf-8")

    def boot(self) -> None:
        if not (self.home / "prefix" / "system.reg").exists():
            for command in (["wineboot", "-i"], ["winecfg", "-v", "win10"]):
                subprocess.run(["wine64", *command], env=self.variables, check=True)
        # With no display to be found, onnxruntime's search for GPUs would print an error.
        self._set(r"HKCU\Software\Wine\Direct3D", "renderer", "REG_SZ", "no3d")
        self._set(r"HKCU\Software\Wine\Drivers", "Graphics", "REG_SZ", "null")

    def enable_long_paths(self, is_enabled: bool) -> None:
        """Sets Windows' switch for long paths, which kerasrl reads and Wine ignores."""
        key = r"HKLM\SYSTEM\CurrentControlSet\Control\FileSystem"
        self._set(key, "LongPathsEnabled", "REG_DWORD", str(int(is_enabled)))

    def shut_down(self) -> None:
        """Ends the processes of this prefix, and no others."""
        subprocess.run(["wineserver", "-k"], env=self.variables)

    def without(self, library: str) -> dict[str, str]:
        """Returns the environment variables under which this DLL cannot be loaded."""
        overrides = f"{self.variables['WINEDLLOVERRIDES']};{library}="
        return self.variables | {"WINEDLLOVERRIDES": overrides}

    def command(self, *arguments: str) -> list[str]:
        return ["wine64", str(self.python), *arguments]

    def _set(self, key: str, name: str, kind: str, value: str) -> None:
        command = ["wine64", "reg", "add", key, "/v", name, "/t", kind, "/d", value, "/f"]
        subprocess.run(command, env=self.variables, check=True, stdout=subprocess.DEVNULL)


def windows_path(path: Path) -> str:
    return "Z:" + str(path.absolute()).replace("/", "\\")


def _requirements() -> list[str]:
    setup = configparser.ConfigParser()
    setup.read(PROJECT / "setup.cfg", encoding="utf-8")
    return setup["options"]["install_requires"].strip().splitlines()
