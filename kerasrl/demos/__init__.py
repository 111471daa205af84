"""Unity's .demo files."""

from kerasrl.demos.loading import Demonstrations, load_demonstrations

__all__ = ["Demonstrations", "load_demonstrations"]
