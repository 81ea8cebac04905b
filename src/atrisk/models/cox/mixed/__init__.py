"""The Cox model with crossed or nested Gaussian random intercepts."""
