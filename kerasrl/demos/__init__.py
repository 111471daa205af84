"""Unity's .demo files."""

from kerasrl.demos.loading import Demonstrations, load_demonstrations
from kerasrl.demos.writer import DemoWriter

__all__ = ["DemoWriter", "Demonstrations", "load_demonstrations"]
