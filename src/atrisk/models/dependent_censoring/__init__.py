"""Dependent (informative) censoring: a copula model of the event time and the dropout time."""
