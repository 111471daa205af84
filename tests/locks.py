"""A file that another program holds open."""

import contextlib
import errno
import os
import sys
from pathlib import Path

import pytest

from kerasrl import files


@contextlib.contextmanager
def held_open(path):
    """Windows refuses to move or replace it, or a folder around it. Elsewhere, that is acted."""
    replace = os.replace

    def refusing(source, target):
        if path.absolute().is_relative_to(Path(source).absolute()) or Path(target) == path:
            raise PermissionError(errno.EACCES, "It is used by another process", str(source))
        replace(source, target)

    with path.open("rb"), pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "_RETRY_DELAYS_SECONDS", (0.01,))
        if sys.platform != "win32":
            patch.setattr(os, "replace", refusing)
        yield
