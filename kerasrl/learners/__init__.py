"""PPO, SAC, MA-POCA and cloning. Each file tells one update from top to bottom."""
