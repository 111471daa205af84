"""Specs, trajectories, the replay buffer, returns and scores. Nothing here imports TensorFlow."""
