"""Unity, Gymnasium and PettingZoo behind one Protocol."""

from kerasrl.envs.opening import open_environment

__all__ = ["open_environment"]
