"""Copula log-likelihood workloads."""

import itertools
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import ndtr

from benchmarks.workload import Workload


@dataclass(frozen=True, kw_only=True)
class CopulaWorkload(Workload):
    """The summed log-likelihood of a nested Archimedean copula, and optionally its gradient."""

    tree: int | list  # a number of leaves, or a list of subtrees
    family: str = "clayton"  # "user" is Clayton written as a user-defined generator
    censoring_probability: float = 0.0
    has_weibull_margins: bool = False
    includes_gradient: bool = True
    tolerance: float = 1e-7

    @property
    def is_censored(self):
        return self.censoring_probability > 0

    def compute_thetas(self):
        """Return the copula parameter of each tree node in pre-order. It increases with depth."""
        theta_sequence_by_family = {"gumbel": (1.3, 0.5), "frank": (2.0, 2.0)}
        root_theta, theta_increment = theta_sequence_by_family.get(self.family, (0.8, 0.8))
        node_indices = itertools.count()

        def iterate_thetas(subtree, depth):
            yield root_theta + theta_increment * (depth + 0.05 * (next(node_indices) % 8))
            if not isinstance(subtree, int):
                for child in subtree:
                    yield from iterate_thetas(child, depth + 1)

        return np.array(list(iterate_thetas(self.tree, 0)))

    def simulate_data(self):
        """Return the observations and their censoring mask, both of shape (rows, leaves).

        The observations come from a Gaussian copula with the same nesting as `tree`.
        """
        rng = np.random.default_rng(1)

        def sample_normals(subtree, node_latent_normal):
            if isinstance(subtree, int):
                return 0.8 * node_latent_normal + 0.6 * rng.normal(size=(self.row_count, subtree))
            child_normals = []
            for child in subtree:
                child_latent_normal = 0.8 * node_latent_normal + 0.6 * rng.normal(
                    size=node_latent_normal.shape
                )
                child_normals.append(sample_normals(child, child_latent_normal))
            return np.hstack(child_normals)

        normals = sample_normals(self.tree, rng.normal(size=(self.row_count, 1)))
        uniforms = 0.01 + 0.98 * ndtr(normals)
        values = (-np.log(uniforms)) ** (1 / 1.5) if self.has_weibull_margins else uniforms
        return values, rng.random(uniforms.shape) < self.censoring_probability

    def build_r_input(self):
        """Return the data and the model arguments for measure.R."""
        values, _ = self.simulate_data()
        return values, [self.family, str(self.compute_thetas()[0])]


def build_model_function(tree, family, margin, marginal, censored_leaves=()):
    """Return the function of (thetas, obs) that defines a nested copula for `compile_model`.

    `tree` is a number of leaves or a list of subtrees. Each node has the copula class `family`, and
    each leaf the distribution `margin`. `marginal` is atrisk's or acopula's leaf constructor.
    `censored_leaves` holds the indices of the leaves that are right-censored in every row.
    """

    def build_tree(thetas, obs):
        node_indices = itertools.count()
        leaf_indices = itertools.count()

        def build_node(subtree):
            node_copula = family(thetas[next(node_indices)])
            if not isinstance(subtree, int):
                return node_copula([build_node(child) for child in subtree])
            leaves = [
                marginal(margin, obs=obs[index], censored=index in censored_leaves)
                for index in itertools.islice(leaf_indices, subtree)
            ]
            return node_copula(leaves)

        return build_node(tree)

    return build_tree


def define_user_family(family_name, copula_decorator):
    """Return a user-defined copula class for `family_name`, built by `copula_decorator`.

    It defines both the generator and its inverse, with which acopula is fastest.
    """
    import jax.numpy as jnp

    generator_and_inverse_by_family = {
        "clayton": (
            lambda t, theta: (1 + t) ** (-1 / theta),
            lambda u, theta: jnp.expm1(-theta * jnp.log(u)),
        ),
        "gumbel": (
            lambda t, theta: jnp.exp(-(t ** (1 / theta))),
            lambda u, theta: (-jnp.log(u)) ** theta,
        ),
        "frank": (
            lambda t, theta: -jnp.log1p(jnp.expm1(-theta) * jnp.exp(-t)) / theta,
            lambda u, theta: -jnp.log(jnp.expm1(-theta * u) / jnp.expm1(-theta)),
        ),
    }
    generator_name = "clayton" if family_name == "user" else family_name
    evaluate_generator, invert_generator = generator_and_inverse_by_family[generator_name]

    @copula_decorator
    class UserFamily:
        theta: float

        def generator(self, t):
            return evaluate_generator(t, self.theta)

        def generator_inv(self, u):
            return invert_generator(u, self.theta)

    # acopula selects its fast closed-form nestings by class name.
    UserFamily.__name__ = generator_name.title()
    return UserFamily


def add_gradient(workload, function):
    """Return `jax.value_and_grad(function)` if `workload` times gradients, or else `function`."""
    import jax

    return jax.value_and_grad(function) if workload.includes_gradient else function


def build_jitted_call(workload, function, *arrays):
    """Return a callable that evaluates `jax.jit(function)(thetas, *arrays)` as a flat array.

    `thetas` are the copula parameters of `workload`.
    """
    import jax

    jitted_function = jax.jit(function)
    arguments = jax.device_put((workload.compute_thetas(), *arrays))
    return lambda: np.hstack(jax.tree.leaves(jitted_function(*arguments)))


def build_atrisk_call(workload):
    """Return the timed call that evaluates `workload` with atrisk."""
    from atrisk import compile_model, copula, copulas, marginal, margins

    if workload.family == "user":
        family = define_user_family(workload.family, copula)
    else:
        family = getattr(copulas, workload.family.title())
    margin = margins.Weibull(1.5, 1.0) if workload.has_weibull_margins else margins.Uniform()
    values, censored_mask = workload.simulate_data()

    def compute_log_likelihood(thetas, values, censored_mask):
        model = build_model_function(workload.tree, family, margin, marginal)
        compiled_model = compile_model(model, template=thetas, survival=workload.is_censored)
        return compiled_model.eval(values, thetas, censored_mask=censored_mask).sum()

    function = add_gradient(workload, compute_log_likelihood)
    return build_jitted_call(
        workload, function, values, censored_mask if workload.is_censored else None
    )


class StandardUniformMargin:
    """A uniform margin without parameters, which is the cheapest margin that acopula accepts."""

    def cdf(self, x):
        return x

    def log_prob(self, x):
        return 0.0


def build_acopula_call(workload):
    """Return the timed call that evaluates `workload` with acopula, in its fastest known form."""
    import jax
    from acopula import compile_model, copula, marginal
    from tensorflow_probability.substrates.jax import distributions

    family = define_user_family(workload.family, copula)
    values, censored_mask = workload.simulate_data()

    def compile_tree(margin, censored_leaves=(), **options):
        model = build_model_function(workload.tree, family, margin, marginal, censored_leaves)
        template = workload.compute_thetas()
        return compile_model(model, template=template, survival=workload.is_censored, **options)

    if workload.has_weibull_margins:  # for a pair, one model per censoring pattern is fastest
        margin = distributions.Weibull(jax.numpy.float64(1.5), jax.numpy.float64(1))
        censoring_patterns = np.unique(censored_mask, axis=0)
        models = [
            compile_tree(margin, tuple(np.flatnonzero(pattern))) for pattern in censoring_patterns
        ]

        def sum_loglik_over_patterns(thetas, *row_groups):
            return sum(
                jax.vmap(model.ll_fn, (0, None))(rows, model.flatten(thetas)).sum()
                for model, rows in zip(models, row_groups, strict=True)
            )

        row_groups = (values[(censored_mask == pattern).all(1)] for pattern in censoring_patterns)
        return build_jitted_call(
            workload, add_gradient(workload, sum_loglik_over_patterns), *row_groups
        )

    model = compile_tree(StandardUniformMargin(), with_censored_mask=workload.is_censored)

    def compute_row_loglik(thetas, row):
        return model.ll_fn(row[0], model.flatten(thetas), *row[1:])

    # A gradient per row inside lax.map is faster than vmap, and than differentiating the loop.
    def sum_loglik_over_rows(thetas, *arrays):
        row_results = jax.lax.map(
            partial(add_gradient(workload, compute_row_loglik), thetas), arrays
        )
        return jax.tree.map(lambda result: result.sum(0), row_results)

    arrays = (values, censored_mask) if workload.is_censored else (values,)
    return build_jitted_call(workload, sum_loglik_over_rows, *arrays)


CALL_BUILDERS = {"atrisk": build_atrisk_call, "acopula": build_acopula_call}
_build_53_leaf_workload = partial(
    CopulaWorkload, tree=[4, 5, 6, 6, 7, 7, 8, 10], row_count=10_000, censoring_probability=0.4
)
_build_flat_workload = partial(
    CopulaWorkload,
    tree=50,
    row_count=10_000,
    target_speedups={"copula": 5},
    includes_gradient=False,
)
WORKLOADS = {
    "d53": _build_53_leaf_workload(target_speedups={"acopula": 400}, first_call_target_speedup=10),
    "d53-gumbel": _build_53_leaf_workload(family="gumbel", target_speedups={"acopula": 400}),
    "d53-frank": _build_53_leaf_workload(family="frank", target_speedups={"acopula": 200}),
    "d53-user": _build_53_leaf_workload(
        family="user", target_speedups={"acopula": 80}, first_call_target_speedup=5
    ),
    "three-levels": CopulaWorkload(
        tree=[[3] * 3] * 3,
        row_count=10_000,
        target_speedups={"acopula": 100},
        censoring_probability=0.3,
    ),
    "d35": CopulaWorkload(tree=[5] * 7, row_count=1_000, target_speedups={"acopula": 30}),
    "d98": CopulaWorkload(
        tree=[5, 6, 7, 8, 9, 9, 10, 10, 11, 11, 12],
        row_count=1_253,
        target_speedups={"acopula": 30},
    ),
    "d8000": CopulaWorkload(
        tree=[10] * 800, row_count=1, target_speedups={"acopula": 3}, is_peer_incorrect=True
    ),
    "pair-frank": CopulaWorkload(
        family="frank",
        tree=2,
        row_count=100_000,
        target_speedups={"acopula": 3},
        censoring_probability=0.3,
        has_weibull_margins=True,
    ),
    "flat-clayton": _build_flat_workload(family="clayton"),
    "flat-gumbel": _build_flat_workload(family="gumbel"),
}
