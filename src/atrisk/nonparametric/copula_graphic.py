"""The copula-graphic estimator of survival under dependent censoring (Zheng and Klein 1995)."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from atrisk.compilation.batching import round_up_to_power_of_two
from atrisk.compilation.runtime import jit
from atrisk.copulas.stirling_kernel import StirlingKernel
from atrisk.core.prediction import CurveEstimates, PredictionRequest
from atrisk.core.records import Records
from atrisk.errors import DataError, ModelError
from atrisk.nonparametric.influence import IndependentUnits, InfluenceTerm, RobustVariance
from atrisk.nonparametric.interval_scales import DEFAULT_CONF_TYPE
from atrisk.nonparametric.kaplan_meier import KaplanMeier
from atrisk.nonparametric.step_function import StepFunction
from atrisk.numerics.tied_times import TIE_TOLERANCE, count_times_up_to

_MIN_PADDED_ARRAY_SIZE = 1024


class CopulaGraphic(KaplanMeier):
    """The survival curve when event and dropout times have a known Archimedean copula.

    The curve for the first of event or dropout is Kaplan-Meier's, which accounts for delayed entry
    and administrative censoring. On the scale of the inverse generator, the event curve is the sum
    of that curve's increments at event times. Variances are by the delta method from Greenwood's,
    or robust if the sampling `units` are given.
    """

    def __init__(
        self,
        records: Records,
        weights: np.ndarray,
        dropout_mask: np.ndarray,
        family: type[StirlingKernel],
        theta: float,
        units: IndependentUnits | None = None,
    ) -> None:
        super().__init__(records, weights)
        self._is_independent = theta == family.independence
        dropout_mask = dropout_mask & (not self._is_independent)
        # Only the steps before survival reaches 0 are transformed.
        self._finite_step_count = step_count = int(np.isfinite(self.hazard.cumsum()).sum())
        dropout_hazard, dropout_variances = self._estimate_dropout_hazard(dropout_mask)
        event_hazard = self.hazard[:step_count]
        event_or_dropout_cumhaz = (dropout_hazard[:step_count] + event_hazard).cumsum()
        inverse_generator_after_event, derivative_after_event = _evaluate_with_derivative(
            "inverse_exponent", family, theta, event_or_dropout_cumhaz
        )
        inverse_generator_before_event, derivative_before_event = _evaluate_with_derivative(
            "inverse_exponent", family, theta, event_or_dropout_cumhaz - event_hazard
        )
        with np.errstate(all="ignore"):
            cumhaz, self._generator_derivative = _evaluate_with_derivative(
                "exponent",
                family,
                theta,
                (inverse_generator_after_event - inverse_generator_before_event).cumsum(),
            )
            # The derivative of cumhaz[k] with respect to a hazard increment at step i <= k is
            # generator_derivative[k] * (end_step_derivative[k] + source_step_derivatives[:, i]).
            # The two rows are for the event hazard and the dropout hazard.
            derivative_increments = derivative_after_event - derivative_before_event
            self._end_step_derivative = derivative_increments.cumsum()
            self._source_step_derivatives = (
                np.array([derivative_after_event, derivative_increments])
                - self._end_step_derivative
            )
            self._increment_variances = np.array(
                [self.greenwood_variances[:step_count], dropout_variances[:step_count]]
            )
            self._cumulative_moments = [
                (self._increment_variances * self._source_step_derivatives**power).sum(0).cumsum()
                for power in range(3)
            ]
            step_indices = np.arange(step_count)
            variances = self._compute_cumhaz_covariance(step_indices, step_indices)
        if not np.isfinite(np.append(cumhaz, variances)).all():
            raise ModelError(
                f"The copula-graphic estimate overflows for a {family.__name__} copula with "
                f"theta={theta:g}. Use a smaller tau."
            )
        self.hazard = np.append(np.diff(cumhaz, prepend=0), self.hazard[step_count:])
        self._event_or_dropout_curve = None  # only robust variances need it
        if units is not None:
            event_or_dropout_records = self._build_records(records.is_exact | dropout_mask)
            self._event_or_dropout_curve = KaplanMeier(event_or_dropout_records, weights, units)

    def compute_variance(self, coefficients: np.ndarray) -> float:
        cumhaz_coefficients = -np.diff(coefficients[: self._finite_step_count], append=0)
        gradient = cumhaz_coefficients * self._generator_derivative
        end_step_derivative_sums = (gradient * self._end_step_derivative)[::-1].cumsum()[::-1]
        gradient_sums = gradient[::-1].cumsum()[::-1]
        increment_gradients = (
            end_step_derivative_sums + self._source_step_derivatives * gradient_sums
        )
        event_or_dropout_curve = self._event_or_dropout_curve
        if event_or_dropout_curve is None or event_or_dropout_curve.robust_variance is None:
            return float((self._increment_variances * increment_gradients**2).sum())
        influence_term = self._differentiate_hazards(event_or_dropout_curve, increment_gradients)
        return event_or_dropout_curve.robust_variance.compute_variance(influence_term)

    def compute_cumhaz_variance(self, start_index: int, stop_indices: np.ndarray) -> np.ndarray:
        if start_index >= self._finite_step_count:
            return np.zeros(len(stop_indices))
        last_indices = np.clip(stop_indices, 1, self._finite_step_count) - 1
        has_steps = stop_indices > start_index
        event_or_dropout_curve = self._event_or_dropout_curve
        if (
            event_or_dropout_curve is not None
            and event_or_dropout_curve.robust_variance is not None
        ):
            variance = self._compute_robust_cumhaz_variance(
                event_or_dropout_curve,
                event_or_dropout_curve.robust_variance,
                start_index,
                last_indices,
            )
            return variance * has_steps
        variance = self._compute_cumhaz_covariance(last_indices, last_indices)
        if start_index:
            conditioning_step_indices = np.full(len(stop_indices), start_index - 1)
            conditioning_step_variance = self._compute_cumhaz_covariance(
                conditioning_step_indices, conditioning_step_indices
            )
            covariance = self._compute_cumhaz_covariance(conditioning_step_indices, last_indices)
            variance += conditioning_step_variance - 2 * covariance
        return np.maximum(variance, 0) * has_steps

    def compute_row_derivatives(self, coefficients: np.ndarray) -> np.ndarray:
        raise ModelError(
            "Copula-graphic curves can be compared only if no cluster has rows in both groups. "
            "Use sensitivity()."
        )

    def compute_estimates(
        self,
        request: PredictionRequest,
        given: float,
        follow_up_end: float,
        conf_type: str = DEFAULT_CONF_TYPE,
    ) -> CurveEstimates:
        """Return the estimates for `request`, conditional on survival to time `given`.

        The cumulative hazard is -log(survival), because Nelson-Aalen assumes independent censoring.
        """
        if (
            count_times_up_to(self.upper, given) > self._finite_step_count
            and not self._is_independent
        ):
            raise ModelError(
                f"The copula-graphic curve is 0 from time {self.upper[self._finite_step_count]:g}, "
                f"so it has no estimate for given={given:g}. Exclude the rows that end by then."
            )
        return StepFunction.compute_estimates(self, request, given, follow_up_end, conf_type)

    def _build_records(self, event_mask: np.ndarray) -> Records:
        """Return the rows' follow-up times, with an event only for the rows in `event_mask`.

        Observed event times are decreased slightly, so that they precede tied dropouts.
        """
        time, _, entry = self.records
        stop = np.where(self.records.is_exact, time * (1 - 4 * TIE_TOLERANCE), time)
        return Records(stop, np.where(event_mask, stop, np.inf), entry)

    def _estimate_dropout_hazard(self, dropout_mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the dropout hazard between consecutive event times, and its Greenwood variance.

        `dropout_mask` marks the rows that drop out. Element i covers the dropouts between event
        times i - 1 and i. Events precede tied dropouts.
        """
        step_count = len(self.upper)
        dropout_curve = KaplanMeier(self._build_records(dropout_mask), self.weights)
        step_indices = count_times_up_to(self.upper, dropout_curve.upper)
        empties_risk_set = np.isinf(dropout_curve.hazard) & (step_indices < step_count)
        if empties_risk_set.any():
            raise DataError(
                f"Everybody at risk at {dropout_curve.upper[empties_risk_set][0]:g} drops out, so "
                "the curve is not identifiable for later entrants. Exclude the rows that end by "
                "that time."
            )
        return (
            np.bincount(step_indices, dropout_curve.hazard, step_count + 1),
            np.bincount(step_indices, dropout_curve.greenwood_variances, step_count + 1),
        )

    def _compute_cumhaz_covariance(
        self, earlier_indices: np.ndarray, later_indices: np.ndarray
    ) -> np.ndarray:
        """Return the model-based covariances of the cumulative hazard at pairs of event times.

        The pairs are given by `earlier_indices` and `later_indices`.
        """
        zeroth_moment, first_moment, second_moment = (
            moment[earlier_indices] for moment in self._cumulative_moments
        )
        earlier_generator_derivative = self._generator_derivative[earlier_indices]
        later_generator_derivative = self._generator_derivative[later_indices]
        earlier_end_step_derivative = (
            earlier_generator_derivative * self._end_step_derivative[earlier_indices]
        )
        later_end_step_derivative = (
            later_generator_derivative * self._end_step_derivative[later_indices]
        )
        return (
            earlier_end_step_derivative * later_end_step_derivative * zeroth_moment
            + (
                earlier_end_step_derivative * later_generator_derivative
                + later_end_step_derivative * earlier_generator_derivative
            )
            * first_moment
            + earlier_generator_derivative * (later_generator_derivative * second_moment)
        )

    def _differentiate_hazards(
        self, event_or_dropout_curve: KaplanMeier, coefficients: np.ndarray
    ) -> InfluenceTerm:
        """Differentiate a weighted sum of the hazard increments with respect to the row weights.

        `event_or_dropout_curve` is a Kaplan-Meier curve. The sum's `coefficients` have one row for
        the event hazard, one for the dropout hazard, and a column per event time.
        """
        is_event = (
            event_or_dropout_curve.risk_sets.sum_by_last_risk_set(
                self.weights, self.records.is_exact
            )
            > 0
        )
        step_indices = np.minimum(is_event.cumsum() - is_event, coefficients.shape[1])
        risk_set_coefficients = np.pad(coefficients, [(0, 0), (0, 1)])[1 - is_event, step_indices]
        return event_or_dropout_curve.differentiate_rates(
            risk_set_coefficients * event_or_dropout_curve.hazard_derivative
        )

    def _compute_robust_cumhaz_variance(
        self,
        event_or_dropout_curve: KaplanMeier,
        robust_variance: RobustVariance,
        start_index: int,
        last_indices: np.ndarray,
    ) -> np.ndarray:
        """Return the robust variances of the cumulative hazard over ranges of event times.

        The ranges are from `start_index` to each of `last_indices`, inclusive. `robust_variance` is
        the variance calculator of the Kaplan-Meier curve `event_or_dropout_curve`.
        """
        generator_derivative = self._generator_derivative[last_indices]
        hazard_coefficient_arrays = [
            np.ones_like(self._source_step_derivatives),
            self._source_step_derivatives,
        ]
        influence_multipliers = [
            generator_derivative * self._end_step_derivative[last_indices],
            generator_derivative,
        ]
        if start_index:
            is_before_start = np.arange(self._finite_step_count) < start_index
            inverse_generator_sum_derivatives = (
                self._end_step_derivative[start_index - 1] + self._source_step_derivatives
            )
            hazard_coefficient_arrays.append(is_before_start * inverse_generator_sum_derivatives)
            influence_multipliers.append(-self._generator_derivative[start_index - 1])
        influence_terms = [
            self._differentiate_hazards(event_or_dropout_curve, coefficients)
            for coefficients in hazard_coefficient_arrays
        ]
        event_weights = event_or_dropout_curve.risk_sets.sum_by_last_risk_set(
            self.weights, self.records.is_exact
        )
        stop_indices = np.flatnonzero(event_weights)[last_indices] + 1
        return robust_variance.compute_running_variance(
            influence_terms, influence_multipliers, stop_indices
        )


def _evaluate_with_derivative(
    method_name: str, family: type[StirlingKernel], theta: float, points: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the values and derivatives at `points` of `family(theta)`'s method `method_name`.

    `points` is padded to a power of 2, so that data of other sizes seldom need a recompilation.
    """
    point_count = len(points)
    padded_size = max(round_up_to_power_of_two(point_count + 1), _MIN_PADDED_ARRAY_SIZE)
    padded_points = np.pad(
        np.maximum(points, 0), (0, padded_size - point_count), constant_values=1.0
    )
    values, derivatives = jax.device_get(_compute_jvp(method_name, family, theta, padded_points))
    return values[:point_count], derivatives[:point_count]


@partial(jit, static_argnums=(0, 1))
def _compute_jvp(
    method_name: str, family: type[StirlingKernel], theta: Array, points: Array
) -> tuple[Array, Array]:
    return jax.jvp(getattr(family(theta), method_name), (points,), (jnp.ones_like(points),))
