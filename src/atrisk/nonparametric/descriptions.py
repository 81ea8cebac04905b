"""Report text on each nonparametric estimator."""

ESTIMATOR_DESCRIPTIONS = {
    "Kaplan-Meier": (
        "At each event time, survival is multiplied by the proportion of the risk set that does "
        "not have the event. This is the nonparametric maximum likelihood estimate."
    ),
    "Turnbull": (
        "The curve is the nonparametric maximum likelihood estimate. The data do not identify the "
        "distribution of events within an interval, so the plot interpolates it linearly."
    ),
    "Aalen-Johansen": (
        "At each event time, the cumulative incidence of a cause increases by the proportion of "
        "the risk set with that cause, times the probability of no earlier event of any cause."
    ),
    "Copula-graphic": (
        "The curve reproduces the observed events and dropouts if their times have the stated "
        "copula. The data cannot test that copula."
    ),
    "Mean cumulative function": (
        "Subjects stay at risk after an event. At each event time, the mean number of events per "
        "subject increases by the number of events divided by the number at risk."
    ),
}
