"""AutoGraph imports the code that it writes from temporary files, and leaves their bytecode."""

import contextlib
import os
import sys
from collections.abc import Iterator

_MODULE_PREFIX = "__autograph_generated_file"


@contextlib.contextmanager
def removing_autograph_files() -> Iterator[None]:
    """Removes those made in the block. Saving a SavedModel uses AutoGraph, and has no switch."""
    before = set(sys.modules)
    try:
        yield
    finally:
        for name in set(sys.modules) - before:
            spec = sys.modules[name].__spec__ if name.startswith(_MODULE_PREFIX) else None
            if spec and spec.origin and spec.cached:
                with contextlib.suppress(OSError):
                    os.remove(spec.origin)
                    os.remove(spec.cached)
                    os.rmdir(os.path.dirname(spec.cached))
