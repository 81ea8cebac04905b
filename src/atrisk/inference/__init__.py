"""Parameters, covariances, confidence intervals and tests of a fitted regression."""
