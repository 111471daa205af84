"""A file that another program holds open."""

import contextlib
import errno
import os
import sys
from pathlib import Path

import pytest

from kerasrl.system import files


@contextlib.contextmanager
def held_open(path):
    """Windows refuses to move or replace it, or a folder around it. Elsewhere, that is acted.

    Wine refuses only for the file itself, so the folder's part is acted on every system.
    """
    replace = os.replace

    def refusing(source, target):
        is_itself = path.absolute() in (Path(source).absolute(), Path(target).absolute())
        is_around = Path(source).absolute() in path.absolute().parents
        if is_around or (is_itself and sys.platform != "win32"):
            raise PermissionError(errno.EACCES, "It is used by another process", str(source))
        replace(source, target)

    with path.open("rb"), pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "_RETRY_DELAYS_SECONDS", (0.01,))
        patch.setattr(os, "replace", refusing)
        yield
