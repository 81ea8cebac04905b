import pytest

import atrisk as ar


@pytest.fixture(scope="session")
def ltmle_result():
    study = ar.Study(
        ar.datasets.load("feedback"),
        covariates=[["L0"], ["L1"]],
        treatment=["A0", "A1"],
        censoring=["C1", "C2"],
        outcome=["Y1", "Y2"],
    )
    return ar.ltmle(study, {"always": 1, "never": 0}, variance="ic")


@pytest.fixture(scope="session")
def centre_frailty_fit():
    """A Cox fit with a frailty for each centre. Every centre's name starts with "secret"."""
    eyes = ar.datasets.load("retinopathy")
    data = eyes.assign(centre="secret" + eyes.risk.astype(str))
    return ar.fit("Surv(time, event) ~ treated + (1 | centre)", data, dist="cox", frailty="gamma")


@pytest.fixture(scope="session")
def sensitivity_result():
    return ar.sensitivity(
        "Surv(time, event) ~ treated",
        ar.datasets.load("retinopathy"),
        taus=[0.3],
        administrative=False,
        at={"treated": ["no", "yes"]},
    )
