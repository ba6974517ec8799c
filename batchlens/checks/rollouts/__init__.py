"""What the rules and `stats` gather about RL rollouts."""
