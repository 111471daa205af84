"""Plays environments under a policy: the worker, exploration, and the pools that run workers."""
