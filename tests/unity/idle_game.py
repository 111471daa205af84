"""A player that never connects. It starts a child, whose id it writes to its last argument."""

import subprocess
import sys
from pathlib import Path

if __name__ == "__main__":
    with subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(600)"]) as child:
        Path(sys.argv[-1]).write_text(f"{child.pid}\n", encoding="utf-8")
