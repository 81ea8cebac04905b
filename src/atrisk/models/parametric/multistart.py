"""Maximisation of a parametric likelihood from several initial values, and diagnosis of failure."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from atrisk.compilation.batching import MAX_BATCH_CELLS
from atrisk.core.links import IDENTITY_LINK
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import ConvergenceError, format_items
from atrisk.inference.design_matrix import WhitenedDesignMatrix, describe_separation
from atrisk.inference.parameters import ParameterRole
from atrisk.models.parametric.batches import generate_row_batches
from atrisk.models.parametric.distributed_likelihood import (
    DistributedLikelihood,
    PartitionedDependence,
    WorkerSpec,
)
from atrisk.models.parametric.families import EventTimeSummary, RegressionFamily
from atrisk.models.parametric.fixed_parameters import FixedParameters
from atrisk.models.parametric.likelihood import InMemoryLikelihood, RegressionLikelihood
from atrisk.models.parametric.linear_predictors import LinearPredictorSpec
from atrisk.models.parametric.reparameterization import Reparameterization
from atrisk.optimize.newton import Derivatives, OptimizationError, OptimizeResult
from atrisk.optimize.problem import OptimizationProblem

_MAX_OPTIMISER_STARTS = 4
# Half the 95% quantile of chi-squared with one degree of freedom.
_MAX_DIVERGENT_LOGLIK_EXCESS = 1.92


@dataclass(frozen=True)
class ReparameterizedObjective:
    """A log-likelihood as a function of the optimiser's coordinates."""

    likelihood: RegressionLikelihood
    reparameterization: Reparameterization

    def __call__(self, coordinates: np.ndarray) -> Derivatives:
        """Return the log-likelihood with its gradient and Hessian in `coordinates`."""
        derivatives = self.likelihood(self.reparameterization.to_parameters(coordinates))
        return self.reparameterization.transform_derivatives(coordinates, derivatives)


class MultiStartOptimizer:
    """Maximises the likelihood of independent rows from the family's initial values."""

    def __init__(
        self,
        family: RegressionFamily,
        designs: Sequence[WhitenedDesignMatrix],
        predictor_specs: Sequence[LinearPredictorSpec],
        dataset: SurvivalDataset,
        fixed_parameters: FixedParameters | None = None,
        allows_flat_directions: bool = False,
    ) -> None:
        """Prepare to fit `family` to `dataset`, subject to any `fixed_parameters`.

        `predictor_specs` and `designs` hold each parameter's linear predictor and design matrix.
        `allows_flat_directions` is as in `find_maximum`.
        """
        self.designs = designs
        self.predictor_specs = predictor_specs
        self.dataset = dataset
        self._allows_flat_directions = allows_flat_directions
        self._time_summary = EventTimeSummary.from_dataset(dataset)
        self.family = family.with_typical_time(np.exp(self._time_summary.log_time_mean))
        column_keys = [(spec.matrix_name, spec.strata) for spec in predictor_specs]
        self.reparameterization = Reparameterization.from_family(
            family, self._time_summary, designs, column_keys
        )
        self.fixed_parameters = fixed_parameters or FixedParameters.from_option(
            None, [], designs, has_intercept=True
        )
        self.reparameterization, self._fixed_coordinate_indices = (
            self.fixed_parameters.constrain_coordinates(self.reparameterization)
        )
        # The index of the first coefficient of each predictor, and then the number of coefficients.
        self.coefficient_boundaries = np.cumsum([0, *(len(design.matrix) for design in designs)])
        # How far the highest maximum lies below the highest value that a divergent run attained.
        self._divergent_loglik_excess = 0.0

    def extend_to_partitions(
        self, local_likelihood: InMemoryLikelihood, dependence: PartitionedDependence | None
    ) -> RegressionLikelihood:
        """Return the likelihood over all partitions, or `local_likelihood` for in-memory data.

        `local_likelihood` covers the rows in memory. `dependence` is any copula or random effect.
        """
        if not self.dataset.is_partitioned:
            return local_likelihood
        worker_spec = WorkerSpec(self.family, self.predictor_specs, self.designs, dependence)
        return DistributedLikelihood(self.dataset, worker_spec, local_likelihood)

    def build_problem(
        self, likelihood: RegressionLikelihood, dependence_lower_bounds: Sequence[float] = ()
    ) -> OptimizationProblem:
        """Build the problem of maximising `likelihood` in the optimiser's coordinates.

        `dependence_lower_bounds` has one element for each dependence parameter.
        """
        reparameterization = self.reparameterization.with_extra_parameters(
            len(dependence_lower_bounds)
        )
        objective = ReparameterizedObjective(likelihood, reparameterization)
        lower_bounds = np.append(
            np.full(self.coefficient_boundaries[-1], -np.inf), dependence_lower_bounds
        )
        is_fixed = np.zeros(len(lower_bounds), bool)
        is_fixed[0] = self.family.intercept_name is None
        is_fixed[self._fixed_coordinate_indices] = True
        problem = OptimizationProblem(
            objective,
            lower_bounds,
            is_fixed,
            self.dataset.row_weights.mean(),
            allows_flat_directions=self._allows_flat_directions,
        )
        # A pilot sample may hold few rows of a rare level, and then misjudges the change in the
        # Hessian, so partitioned data needs a tighter tolerance.
        return (
            problem._replace(subsample_tolerance=1e-7) if self.dataset.is_partitioned else problem
        )

    def maximise_likelihood(self) -> tuple[RegressionLikelihood, OptimizeResult]:
        """Fit the rows as independent, and return (likelihood, best optimiser result).

        Raises `OptimizationError` if the run from every initial point diverges, or if a divergent
        run attains a significantly higher log-likelihood than the best converged run.
        """
        subsample_likelihood = self._build_likelihood(stride=1)
        likelihood = self.extend_to_partitions(subsample_likelihood, None)
        stride = -(-len(self.dataset) // MAX_BATCH_CELLS)
        if stride > 2:  # most Newton steps then need only one batch
            subsample_likelihood = self._build_likelihood(stride)
        initial_points = self._rank_initial_values(subsample_likelihood)[:_MAX_OPTIMISER_STARTS]

        full_to_subsample_weight_ratio = likelihood.total_weight / subsample_likelihood.total_weight
        is_subsampled = full_to_subsample_weight_ratio > 1.01
        if is_subsampled:
            with suppress(OptimizationError):
                subsample_objective = self.build_problem(subsample_likelihood).objective
                return likelihood, self.build_problem(likelihood).maximise_with_subsample(
                    subsample_objective, full_to_subsample_weight_ratio, initial_points[0]
                )
        # The families that propose many initial values are those that can have several maxima.
        tries_all_starts = not is_subsampled and (len(initial_points) > 2 or self.family.cure)
        return likelihood, self._maximise_from_starts(likelihood, initial_points, tries_all_starts)

    def list_notes(self) -> list[str]:
        """Return a summary note if a divergent run exceeded the reported log-likelihood."""
        note = (
            "This is the highest maximum found. The log-likelihood is "
            f"{self._divergent_loglik_excess:.2f} higher towards a limit with infinite parameters"
        )
        return [note] if self._divergent_loglik_excess > 0.005 else []

    def _build_likelihood(self, stride: int) -> InMemoryLikelihood:
        """Build the likelihood of every `stride`-th row in memory."""
        batches = generate_row_batches(self.dataset, stride)
        return InMemoryLikelihood(self.family, self.designs, self.dataset, batches)

    def _maximise_from_starts(
        self,
        likelihood: RegressionLikelihood,
        initial_points: list[np.ndarray],
        tries_all_starts: bool,
    ) -> OptimizeResult:
        """Maximise `likelihood` from each of `initial_points`, and return the first maximum.

        With `tries_all_starts`, return the highest maximum instead.
        """
        maxima: list[OptimizeResult] = []
        failures: list[OptimizationError] = []
        for initial_point in initial_points:
            try:
                maxima.append(self.build_problem(likelihood).maximise(initial_point))
            except OptimizationError as failure:
                failures.append(failure)
            if maxima and not tries_all_starts:
                break
        if maxima:
            best_maximum = max(maxima, key=lambda maximum: maximum.value)
            highest_loglik = max([best_maximum.value, *(failure.value for failure in failures)])
            has_sampling_weights = self.dataset.weight_type == "sampling"
            loglik_scale = self.dataset.row_weights.mean() if has_sampling_weights else 1
            self._divergent_loglik_excess = (highest_loglik - best_maximum.value) / loglik_scale
            if self._divergent_loglik_excess <= _MAX_DIVERGENT_LOGLIK_EXCESS:
                return best_maximum
        raise max(failures, key=lambda failure: failure.value)

    def _list_initial_values(self, likelihood: InMemoryLikelihood) -> list[np.ndarray]:
        """Return candidate parameter vectors of `likelihood`, in which no term has an effect."""
        data_summary = self.dataset.data_summary
        offset = self.dataset.covariates.offset
        # Start from about half the proportion of rows that are right-censored.
        censored_weight = data_summary.total_weight - data_summary.event_weight
        cure_fraction = (censored_weight + 0.5) / (2 * data_summary.total_weight + 1)
        cure_logits = [np.log(cure_fraction / (1 - cure_fraction))] if self.family.cure else []

        initial_points = []
        for intercepts in self.family.propose_initial_values(self._time_summary):
            initial_point = np.zeros(self.coefficient_boundaries[-1])
            initial_point[self.coefficient_boundaries[:-1]] = [*intercepts, *cure_logits]
            if offset is not None and self.family.intercept_name is not None:
                initial_point[0] -= offset.mean()
            initial_points.append(initial_point)
        return initial_points

    def _to_constrained_coordinates(self, parameters: np.ndarray) -> np.ndarray:
        """Convert `parameters` to the optimiser's coordinates, and impose the fixed values."""
        coordinates = self.reparameterization.to_coordinates(parameters)
        indices = self._fixed_coordinate_indices
        constraint_matrix = self.fixed_parameters.matrix @ self.reparameterization.basis[:, indices]
        coordinates[indices] = np.linalg.solve(constraint_matrix, self.fixed_parameters.values)
        return coordinates

    @np.errstate(all="ignore")
    def _rank_initial_values(self, likelihood: InMemoryLikelihood) -> list[np.ndarray]:
        """Return the optimiser's initial parameter vectors, with the highest `likelihood` first."""
        data_summary = self.dataset.data_summary
        initial_points = self._list_initial_values(likelihood)

        # The first candidate is usually the best. Evaluating it last, with the rounding error of
        # the reparameterization, leaves its derivatives in the cache of `likelihood`.
        reparameterization = self.reparameterization
        initial_point_derivatives = [
            likelihood(
                reparameterization.to_parameters(self._to_constrained_coordinates(initial_point))
            )
            for initial_point in reversed(initial_points)
        ][::-1]
        negative_logliks = [
            -result.value if result.is_finite() else np.inf for result in initial_point_derivatives
        ]
        order = np.argsort(negative_logliks, kind="stable")
        if self.family.intercept_name is None:
            hessian_diagonal = initial_point_derivatives[order[0]].hessian.diagonal()
            self._rescale_unbounded_parameters(hessian_diagonal / data_summary.event_weight)
        return [self._to_constrained_coordinates(initial_points[index]) for index in order]

    def _rescale_unbounded_parameters(self, curvatures: np.ndarray) -> None:
        """Rescale each identity-link parameter so that the log-likelihood has unit curvature.

        `curvatures` is the Hessian's diagonal per event. In a user-defined family, only the
        likelihood indicates the magnitude of such a parameter.
        """
        for index, link in enumerate(self.family.parameters.values(), 1):
            start, stop = self.coefficient_boundaries[index : index + 2]
            curvature = abs(curvatures[start])
            if link is IDENTITY_LINK and 0 < curvature < np.inf:
                self.reparameterization.basis[:, start:stop] /= np.sqrt(curvature)

    def build_convergence_error(
        self,
        failure: OptimizationError,
        names: list[str],
        roles: list[ParameterRole],
        dependence_hint: str | None = None,
    ) -> ConvergenceError:
        """Return an error that names the parameters that diverged in the optimiser's `failure`.

        `names` and `roles` describe all parameters. `dependence_hint` ends the message if a copula
        or random effect parameter diverged.
        """
        if failure.direction is None:
            return ConvergenceError(
                "The likelihood cannot be computed accurately at the starting values. Look for "
                "extreme times or offsets. In a user-defined family, give each parameter a default "
                "near its likely value."
            )
        divergent_indices = self._find_divergent_indices(failure.direction)

        def list_divergent_names(*selected_roles: ParameterRole) -> list[str]:
            """Return the divergent parameters' names in `selected_roles`, except the intercept."""
            return [
                names[index]
                for index in divergent_indices
                if index > 0 and roles[index] in selected_roles
            ]

        baseline_names = list_divergent_names(ParameterRole.BASELINE)
        term_names = list_divergent_names(ParameterRole.EFFECT, ParameterRole.ANCILLARY)
        if divergent_dependence_names := list_divergent_names(ParameterRole.DEPENDENCE):
            message = (
                f"The data do not determine {divergent_dependence_names[-1]}. {dependence_hint}"
            )
        elif self.family.cure and divergent_indices[-1] >= self.coefficient_boundaries[-2]:
            message = (
                "The cure fraction has no estimate between 0 and 1 "
                f"({format_items(baseline_names + term_names)}). The survival curve shows no "
                "plateau, overall or in some group. Leave out cure=, or some of its terms."
            )
        elif self.dataset.right_truncation_times is not None:
            divergent_names = [names[index] for index in divergent_indices]
            message = (
                f"The likelihood has no finite maximum in {format_items(divergent_names)}. Under "
                "right truncation the data show only the early part of the distribution, and these "
                "data do not determine the probability of that part. Fit each group separately, or "
                "try another family."
            )
        elif self.dataset.background_hazards is not None:
            divergent_names = baseline_names + term_names or names[:1]
            message = (
                f"The likelihood has no maximum in {format_items(divergent_names)}. In some group "
                "or period the events are no more frequent than the background hazard predicts, so "
                "the excess hazard tends to 0. Check that the rate is per unit of the event time, "
                "or use fewer terms or knots."
            )
        elif term_names and not baseline_names:
            message = describe_separation(term_names)
        else:
            divergent_names = baseline_names + term_names or names[:1]
            message = (
                f"The likelihood has no maximum in {format_items(divergent_names)}. The data do "
                "not determine the shape of the hazard: there are few distinct event times, none "
                "in some stratum or piece, or all follow-up lies in a short or late period. Use "
                "fewer terms, or a family with fewer parameters."
            )
        return ConvergenceError(message)

    def _find_divergent_indices(self, direction: np.ndarray) -> np.ndarray:
        """Return the indices of the parameters that diverge fastest in a failed optimisation.

        `direction` is the direction of divergence, in the optimiser's coordinates.
        """
        *coefficient_blocks, dependence_direction = np.split(
            direction, self.coefficient_boundaries[1:]
        )
        coefficient_changes = [
            design.compute_term_changes(predictor_direction)
            for design, predictor_direction in zip(self.designs, coefficient_blocks, strict=True)
        ]
        parameter_changes = np.concatenate([*coefficient_changes, np.abs(dependence_direction)])
        largest_parameter_change = parameter_changes[1:].max(initial=1e-3 * parameter_changes[0])
        return np.flatnonzero(parameter_changes >= 0.1 * largest_parameter_change)
