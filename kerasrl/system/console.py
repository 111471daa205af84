"""Everything that a run prints: messages, summary lines and the progress bar."""

import contextlib
import errno
import logging
import os
import re
import sys
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, ClassVar, TextIO

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

    from kerasrl.system.statistics import Summary

_REWARD = "Environment/Cumulative Reward"
_GROUP_REWARD = "Environment/Group Cumulative Reward"
_ELO = "Self-play/ELO"
_CLONING = ("Losses/Cloning Loss", "Losses/Validation Loss")

# Terminal controls other than tab and newline, and the marks that reverse the text after them.
_CONTROL_CHARACTER = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_REDRAW_SECONDS = 0.25
_MAY_PASS = (errno.ENOSPC, errno.EAGAIN)

_screen = threading.RLock()


def show_logs(debug: bool = False) -> None:
    """Prints kerasrl's messages: warnings and errors on stderr, the rest on stdout."""
    logger = logging.getLogger("kerasrl")
    logger.setLevel(logging.DEBUG if debug else logging.INFO)
    # TensorFlow's logging gives the root logger a handler, which would repeat every line.
    logger.propagate = False
    if not any(isinstance(handler, _ConsoleHandler) for handler in logger.handlers):
        logger.addHandler(_ConsoleHandler())


def print_line(text: str, stream: TextIO | None) -> None:
    """Prints `text` as plain text, whatever it holds and whatever became of the terminal."""
    if stream is None:
        return
    with _screen, ProgressBar.hidden(), _surviving_hangup(stream):
        stream.write(_printable(text, stream) + "\n")
        stream.flush()


class ConsoleWriter:
    """Prints each summary as the line that users of ML-Agents know, and then how episodes ended."""

    def write(self, summary: "Summary") -> None:
        from kerasrl.system.statistics import EXPLORING_REWARD  # It loads NumPy.

        scalars = summary.scalars
        fields = [
            _on_one_line(summary.behavior),
            f"Step: {summary.step}",
            f"Time Elapsed: {summary.seconds:.3f} s",
        ]
        losses = [
            f"{tag.partition('/')[2]}: {scalars[tag]:.4f}" for tag in _CLONING if tag in scalars
        ]
        if _REWARD in scalars:
            fields.append(f"Mean Reward: {scalars[_REWARD]:.3f}")
            if _GROUP_REWARD in scalars:
                fields.append(f"Mean Group Reward: {scalars[_GROUP_REWARD]:.3f}")
            else:
                fields.append(f"Std of Reward: {summary.deviations.get(_REWARD, 0.0):.3f}")
        elif EXPLORING_REWARD in scalars:
            fields.append("Only exploring episodes ended since the last summary")
        elif not losses:
            fields.append("No episode ended since the last summary")
        fields += losses
        fields.append("Training" if summary.is_training else "Not Training")
        if _ELO in scalars:
            fields.append(f"ELO: {scalars[_ELO]:.3f}")
        if _REWARD in summary.counts:
            fields.append(_episodes(summary))
        print_line(f"[INFO] {'. '.join(fields)}.", sys.stdout)

    def close(self) -> None:
        """Does nothing, since every line is already flushed."""


class ProgressBar:
    """A bar per behavior, with its rate and the time left. It appears only on a terminal.

    rich draws it. Left to print lines above it, rich would send warnings to stdout as well.
    """

    _on_screen: ClassVar["ProgressBar | None"] = None

    def __init__(self) -> None:
        self._stream = sys.stdout
        self._progress = _make_progress(self._stream) if _is_terminal(self._stream) else None
        self._tasks: dict[str, TaskID] = {}
        self._next_redraw: dict[str, float] = {}

    def update(self, behavior: str, step: int, max_steps: int) -> None:
        """Shows a behavior's step. It is cheap enough to call after every rollout."""
        now = time.monotonic()
        is_early = now < self._next_redraw.get(behavior, now) and step < max_steps
        if self._progress is None or is_early:
            return
        self._next_redraw[behavior] = now + _REDRAW_SECONDS
        with _screen, _surviving_hangup(self._stream):
            if behavior not in self._tasks:
                name = _printable(_on_one_line(behavior), self._stream)
                self._tasks[behavior] = self._progress.add_task(
                    name, total=max_steps, completed=step, rate=""
                )
            task = self._tasks[behavior]
            self._progress.update(task, completed=step, total=max_steps)
            rate = self._progress.tasks[task].speed
            self._progress.update(task, rate=f"{rate:,.0f} steps/s" if rate else "")
            self._draw()

    def close(self) -> None:
        with _screen:
            self._erase()
            self._progress = None

    @classmethod
    @contextlib.contextmanager
    def hidden(cls) -> Iterator[None]:
        """Takes the bar off the screen while a line is printed, and puts it back below."""
        bar = cls._on_screen
        if bar:
            bar._erase()
        yield
        if bar:
            bar._draw()

    def _draw(self) -> None:
        if self._progress is None:
            return
        with _surviving_hangup(self._stream):
            if ProgressBar._on_screen is self:
                self._progress.refresh()
                return
            ProgressBar._on_screen = self
            self._progress.start()
            # A run that is killed must not leave the shell without a cursor.
            self._progress.console.show_cursor(True)

    def _erase(self) -> None:
        if self._progress is not None and ProgressBar._on_screen is self:
            ProgressBar._on_screen = None
            with _surviving_hangup(self._stream):
                # Drawn empty, the bar leaves the cursor at its first line, however tall it was.
                for task in self._progress.tasks:
                    task.visible = False
                self._progress.stop()
            for task in self._progress.tasks:
                task.visible = True


class _ConsoleHandler(logging.Handler):
    def createLock(self) -> None:
        # A signal handler may log in the middle of a line. With a second lock, it would wait for
        # any thread that holds that one and is itself waiting for the screen.
        self.lock = _screen

    def emit(self, record: logging.LogRecord) -> None:
        stream = sys.stderr if record.levelno >= logging.WARNING else sys.stdout
        try:
            print_line(f"[{record.levelname}] {self.format(record)}", stream)
        except Exception:
            self.handleError(record)


def _episodes(summary: "Summary") -> str:
    """Formats "Episodes: 64 (50% won, 25% drawn, 25% lost, 20% at the time limit)"."""
    from kerasrl.system.statistics import OUTCOMES, TIME_LIMIT

    scalars = summary.scalars
    shares = [f"{scalars[x]:.0%} {x.partition('/')[2].lower()}" for x in OUTCOMES if x in scalars]
    if scalars.get(TIME_LIMIT, 0) > 0.005:
        shares.append(f"{scalars[TIME_LIMIT]:.0%} at the time limit")
    count = f"Episodes: {summary.counts[_REWARD]}"
    return f"{count} ({', '.join(shares)})" if shares else count


def _make_progress(stream: TextIO) -> "Progress | None":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    console = Console(file=stream, markup=False, emoji=False, highlight=False)
    if not console.is_interactive:
        return None
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.completed:,.0f}/{task.total:,.0f}"),
        TextColumn("{task.fields[rate]}"),
        TimeRemainingColumn(),
        TextColumn("left"),
        console=console,
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )


def _is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and not stream.closed and stream.isatty()


def _on_one_line(name: str) -> str:
    return name.replace("\n", "\\n").replace("\t", "\\t")


def _printable(text: str, stream: TextIO) -> str:
    text = text.replace("\r\n", "\n")
    text = _CONTROL_CHARACTER.sub(lambda match: ascii(match.group())[1:-1], text)
    encoding = getattr(stream, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


@contextlib.contextmanager
def _surviving_hangup(stream: TextIO) -> Iterator[None]:
    """Ignores errors of a closed terminal or pipe, which must not keep a run from saving."""
    try:
        yield
    except (ValueError, RuntimeError):
        pass  # The stream is closed, or a signal handler printed in the middle of a line.
    except OSError as error:
        if error.errno in _MAY_PASS:
            return
        # Python would fail again on the unwritten text as it exits, and turn code 0 into 120.
        with contextlib.suppress(OSError, ValueError):
            discard_output(stream.fileno())


def discard_output(descriptor: int) -> None:
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), descriptor)
