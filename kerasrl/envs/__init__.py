"""The environment Protocol, the kinds of environment, Gymnasium and PettingZoo."""
