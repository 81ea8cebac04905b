"""Competing risks: a regression for each cause's hazard, and the cumulative incidence."""
