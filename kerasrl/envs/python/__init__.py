"""Gymnasium and PettingZoo: environments that are stepped in the worker's own process."""
