"""Draw eyes.png, the Kaplan-Meier plot in the README and the quick start."""

from pathlib import Path

import atrisk as ar

curves = ar.curve("Surv(time, event) ~ treated", ar.datasets.load("retinopathy"))
axes = ar.plot(curves)
axes.set(xlabel="Months", ylabel="Proportion of eyes with vision")
axes.figure.savefig(Path(__file__).with_name("eyes.png"), dpi=110)
