"""Starts commands under Wine, and keeps what the checks found."""

import contextlib
import json
import shutil
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from windows_check.wine import Wine, windows_path

PATIENCE_SECONDS = 1800

_LAST_LINES_SECONDS = 2  # Wine's own processes may keep the pipe open.


class Outcome(NamedTuple):
    part: str
    check: str
    has_passed: bool
    detail: str


class StuckError(Exception):
    """A part cannot go on."""


class Command:
    """A Windows command in a console of its own. Its output gathers in `log`."""

    def __init__(self, process: subprocess.Popen[bytes], log: Path) -> None:
        self._process, self._log = process, log
        log.touch()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    @property
    def output(self) -> str:
        return self._log.read_text(encoding="utf-8", errors="replace").rstrip()

    def wait_for(self, text: str, times: int = 1) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self.output.count(text) < times:
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise StuckError(f"{self._log.name} never showed {text!r}")
            time.sleep(0.1)

    def press(self, what: str) -> None:
        """Sends `ctrl-c`, `ctrl-break` or `close`."""
        assert self._process.stdin
        self._process.stdin.write(f"{what}\n".encode())

    def finish(self) -> int:
        try:
            code = self._process.wait(PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            raise StuckError(f"the command of {self._log.name} never ended") from None
        self._reader.join(_LAST_LINES_SECONDS)
        return code

    def _read(self) -> None:
        assert self._process.stdout
        with self._log.open("wb", buffering=0) as log, contextlib.suppress(ValueError):
            shutil.copyfileobj(self._process.stdout, log)


class Bench:
    """Runs one part in a folder of its own, as a user whose name is not ASCII."""

    def __init__(self, wine: Wine, folder: Path) -> None:
        self.wine, self._folder = wine, folder
        self.user = folder / "Zoë 李"
        self.temporary = self.user / "Temp"
        self.temporary.mkdir(parents=True)
        (self.user / "Python").symlink_to(wine.python.parent)
        self.python = windows_path(self.user / "Python" / wine.python.name)
        self._outcomes: list[Outcome] = []

    def run_part(self, part: "Part") -> list[Outcome]:
        self.wine.enable_long_paths(False)
        try:
            part(self)
        except StuckError as error:
            self.check("It runs to its end", False, str(error))
        return self._outcomes

    def check(self, claim: str, holds: object, detail: str = "") -> None:
        self._outcomes.append(Outcome(self._folder.name, claim, bool(holds), detail))
        print(f"{'ok' if holds else 'FAILED':<7}{claim}", flush=True)

    def kerasrl(self, *arguments: str) -> list[str]:
        return [self.python, "-m", "kerasrl", *arguments]

    @contextlib.contextmanager
    def started(
        self,
        name: str,
        command: Sequence[str],
        *,
        cwd: Path | None = None,
        held: Sequence[Path] = (),
        variables: Mapping[str, str] | None = None,
        absent_library: str = "",
    ) -> Iterator[Command]:
        """Starts a command, while another program holds the files in `held` open."""
        users = dict.fromkeys(("TEMP", "TMP"), windows_path(self.temporary))
        users |= {"USERPROFILE": windows_path(self.user), "PYTHONIOENCODING": "utf-8"}
        given = {
            "command": command,
            "variables": users | dict(variables or {}),
            "held": [windows_path(path) for path in held],
        }
        console = windows_path(Path(__file__).with_name("console.py"))
        with subprocess.Popen(
            self.wine.command("-P", console, json.dumps(given)),
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,  # Under Wine, Python cannot start with a file here.
            stderr=subprocess.STDOUT,
            cwd=cwd or self.user,
            env=self.wine.without(absent_library) if absent_library else self.wine.variables,
        ) as process:
            try:
                yield Command(process, self._folder / f"{name}.log")
            finally:
                if process.poll() is None:
                    self.wine.shut_down()

    def litter(self) -> list[str]:
        """Returns what is left in the places where kerasrl may put temporary files."""
        shared = self.wine.home / "prefix" / "drive_c"
        paths = [*self.temporary.iterdir(), *shared.glob("users/*/kerasrl-*")]
        return [path.name for path in [*paths, *shared.glob("ProgramData/kerasrl-*")]]


Part = Callable[[Bench], None]


def print_table(outcomes: Sequence[Outcome]) -> None:
    print("\n| Part | Check | Result |\n|---|---|---|")
    for part, check, has_passed, detail in outcomes:
        result = ": ".join(filter(None, ["ok" if has_passed else "FAILED", detail]))
        print(f"| {part} | {check} | {result} |")
