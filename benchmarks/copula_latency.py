"""Copula likelihoods of one row, outside `jit`, whose time is all tracing and compilation.

Each timed call builds its models anew, as a script does.
"""

import importlib
import itertools
import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.copulas import define_user_family
from benchmarks.workload import Workload

REFERENCE_PATH = Path(__file__).parents[1] / "tests/reference/copula.json"
# The families that `define_user_family` gives to acopula.
PEER_FAMILY_NAMES = ("clayton", "frank", "gumbel")
BUILT_IN_CLASS_NAMES = {"amh": "AMH", "bb1": "BB1", "inverse_gaussian": "InverseGaussian"}


@dataclass(frozen=True, kw_only=True)
class LatencyWorkload(Workload):
    """A few values and gradients of small models.

    Attributes:
        kind: "pair" or "nested" for a custom Frank copula. "reference" is `row_count` evenly spaced
            reference cases, and "right-censored" the same among those that acopula can express.
    """

    kind: str
    tolerance: float = 1e-7


def build_frank_call(workload, package):
    """Return the timed call of a custom Frank copula with TensorFlow Probability's margins."""
    import jax
    import jax.numpy as jnp
    from tensorflow_probability.substrates.jax import distributions

    weibull_class = distributions.Weibull  # this lazy import is not timed
    compile_model, marginal = package.compile_model, package.marginal
    frank = define_user_family("frank", package.copula)

    def evaluate_pair():
        margin = weibull_class(jnp.float64(1.5), jnp.float64(1.0))

        def build_tree(is_censored, theta, obs):
            second_leaf = marginal(margin, obs=obs[1], censored=is_censored)
            return frank(theta[0])([marginal(margin, obs=obs[0]), second_leaf])

        theta, times = jnp.array([4.0]), jnp.array([0.6, 1.2])
        models = [
            compile_model(partial(build_tree, is_censored), template=theta, survival=True)
            for is_censored in (False, True)
        ]
        values = [model.eval(times, theta) for model in models]
        return np.hstack([*values, jax.grad(models[1].eval, 1)(times, theta)])

    def evaluate_nested():
        margin = weibull_class(jnp.float64(1.5), jnp.float64(1.0))

        def build_tree(theta, obs):
            pairs = [
                frank(theta[1 + i])([marginal(margin, obs=obs[2 * i + j]) for j in range(2)])
                for i in range(2)
            ]
            return frank(theta[0])(pairs)

        theta, times = jnp.array([2.0, 4.0, 5.0]), jnp.array([0.6, 1.2, 0.3, 0.9])
        model = compile_model(build_tree, template=theta, survival=True)
        return np.hstack([model.eval(times, theta), jax.grad(model.eval, 1)(times, theta)])

    return evaluate_pair if workload.kind == "pair" else evaluate_nested


def list_nodes(tree):
    """Return the copula nodes of a reference case's `tree`, in pre-order."""
    subtrees = [child for child in tree["children"] if isinstance(child, dict)]
    return [tree, *itertools.chain.from_iterable(map(list_nodes, subtrees))]


def is_supported_by_peer(case):
    """Return whether the reference `case` is ordinary right-censored data that acopula can take."""
    bounds = zip(case["lower"], case["upper"], strict=True)
    return (
        case["name"].startswith(("pair", "dimension", "same-family"))
        and not case["entry"]
        and len(case["lower"]) <= 50
        and all(lower > 0 and upper in (lower, None) for lower, upper in bounds)
        and all(node["family"] in PEER_FAMILY_NAMES for node in list_nodes(case["tree"]))
    )


def build_reference_call(workload, package):
    """Return the timed call that computes the value and gradient of some reference cases."""
    import jax
    import jax.numpy as jnp

    cases = json.loads(REFERENCE_PATH.read_text())
    if workload.kind == "right-censored":
        cases = list(filter(is_supported_by_peer, cases))
    case_indices = np.linspace(0, len(cases) - 1, workload.row_count).round().astype(int)
    is_peer = package.__name__ == "acopula"
    if is_peer:
        from tensorflow_probability.substrates.jax import distributions

        weibull_class = distributions.Weibull
        families = {name: define_user_family(name, package.copula) for name in PEER_FAMILY_NAMES}
    else:
        from atrisk import copulas
        from atrisk.margins import Weibull

        family_names = {node["family"] for case in cases for node in list_nodes(case["tree"])}
        families = {
            name: getattr(copulas, BUILT_IN_CLASS_NAMES.get(name, name.title()))
            for name in family_names
        }

    def build_leaf(case, index, obs):
        shape, scale = (case["margins"][index][name] for name in ("shape", "scale"))
        if is_peer:
            margin = weibull_class(jnp.float64(shape), jnp.float64(scale))
            return package.marginal(margin, obs=obs[index], censored=case["upper"][index] is None)
        entry = obs[2, index] if case["entry"] else 0
        return package.marginal(
            Weibull(shape, scale), lower=obs[0, index], upper=obs[1, index], entry=entry
        )

    def evaluate_case(case):
        def build_tree(theta, obs):
            parameter_indices = itertools.count()

            def build_member(member):
                if isinstance(member, int):
                    return build_leaf(case, member, obs)
                parameters = [theta[next(parameter_indices)] for _ in member["params"]]
                node_copula = families[member["family"]](*parameters)
                return node_copula([build_member(child) for child in member["children"]])

            return build_member(case["tree"])

        theta = np.array([x for node in list_nodes(case["tree"]) for x in node["params"]], float)
        upper = [np.inf if bound is None else bound for bound in case["upper"]]
        row = np.array([case["lower"], upper, case["entry"] or [0] * len(upper)])
        model = package.compile_model(build_tree, template=theta, survival=True)
        return np.hstack(jax.value_and_grad(model.eval, 1)(row[0] if is_peer else row, theta))

    return lambda: np.hstack([evaluate_case(cases[index]) for index in case_indices])


def build_call(package_name, workload):
    """Return the timed call that evaluates `workload` with the package `package_name`."""
    package = importlib.import_module(package_name)
    is_frank = workload.kind in ("pair", "nested")
    return (build_frank_call if is_frank else build_reference_call)(workload, package)


CALL_BUILDERS = {name: partial(build_call, name) for name in ("atrisk", "acopula")}
_build_peer_workload = partial(LatencyWorkload, row_count=1, target_speedups={"acopula": None})
WORKLOADS = {
    "custom-pair": _build_peer_workload(kind="pair", first_call_target_speedup=2),
    "custom-nested": _build_peer_workload(kind="nested", first_call_target_speedup=4),
    "reference-right-censored": _build_peer_workload(kind="right-censored", row_count=4),
    "reference-cases": LatencyWorkload(kind="reference", row_count=8),
}
