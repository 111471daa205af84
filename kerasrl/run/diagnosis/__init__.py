"""Checks that tell why a run is not learning. They only watch. Start with `watch.py`."""
