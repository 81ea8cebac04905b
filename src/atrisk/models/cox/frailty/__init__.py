"""Cox regression with a shared gamma or lognormal frailty."""
