"""Nonparametric estimators: Kaplan-Meier, Turnbull, Aalen-Johansen and log-rank tests."""
