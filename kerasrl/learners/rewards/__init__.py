"""Learned sources of reward: GAIL, curiosity and RND."""
