"""A reinforcement- and imitation-learning trainer on TensorFlow and Keras."""

from kerasrl.version import __version__

__all__ = ["__version__"]
