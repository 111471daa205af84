"""TensorBoard without TensorFlow: `python -m kerasrl.system.tensorboard --logdir results`.

Wherever TensorFlow is installed, TensorBoard reads through its file layer, which on Windows fails
beyond ASCII. TensorBoard's own reader takes any path.
"""

import logging
import sys
import types
from pathlib import Path

logger = logging.getLogger(__name__)


def advise_on(folder: Path) -> None:
    """Names this command if the usual one could not read `folder`: its page would stay empty."""
    if sys.platform == "win32" and not str(folder.absolute()).isascii():
        logger.info(
            "On Windows, the `tensorboard` command cannot read a path that is not ASCII, such as "
            "%s. In its place, use `python -m kerasrl.system.tensorboard`, with the same flags.",
            folder,
        )


def main() -> None:
    # If this module can be imported, TensorBoard leaves TensorFlow alone.
    switch = "tensorboard.compat.notf"
    sys.modules[switch] = types.ModuleType(switch)
    from tensorboard.main import run_main

    run_main()


if __name__ == "__main__":
    main()
