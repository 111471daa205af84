"""A run's folder: checkpoints, manifests, replays, and what ML-Agents left there."""
