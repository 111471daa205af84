"""The run: a trainer per behavior, self-play and curriculum."""
