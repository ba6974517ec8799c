"""RL rollouts: their rewards, groups and endings, and the values beside their tokens."""
