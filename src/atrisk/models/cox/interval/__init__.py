"""The Cox model for left- and interval-censored times, by full maximum likelihood."""
