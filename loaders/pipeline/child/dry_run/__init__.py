"""Run training code up to its first step, harmlessly enough to stand beside the real job."""
