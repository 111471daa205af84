"""Which of a run's wrappers may be applied without being asked for. A run may come from anyone."""

import importlib.machinery
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from kerasrl.errors import ConfigError
from kerasrl.settings import Plugin


def check_stored_wrappers(wrappers: Sequence[Plugin], configuration: Path) -> None:
    """Refuses code that came with the run, and the standard library, which holds no wrapper.

    Nothing is imported.
    """
    run = configuration.resolve().parent
    for wrapper in wrappers:
        module = wrapper.import_path.partition(":")[0]
        is_standard = module.partition(".")[0] in sys.stdlib_module_names
        if is_standard or any(place.is_relative_to(run) for place in _places(module)):
            whose = "Python's standard library" if is_standard else "the run's own folder"
            raise ConfigError(
                f"{configuration} lists the wrapper {wrapper.import_path}, which is code from "
                f"{whose}. If you trust the run, add --config {configuration}."
            )


def _places(module: str) -> Iterator[Path]:
    """The files that importing `module` would run."""
    search = [*sys.path, os.getcwd()]
    for part in module.split("."):
        spec = importlib.machinery.PathFinder.find_spec(part, search)
        if spec is None:
            return
        search = [os.path.join(folder, part) for folder in search]
        if spec.origin:
            yield Path(spec.origin).resolve()
