"""The Royston-Parmar spline distribution on the log odds scale."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from atrisk.margins.base import TailMargin
from atrisk.margins.hazards import RoystonParmar
from atrisk.numerics.special import log1p


class RoystonParmarOdds(TailMargin):
    """The distribution whose log odds of an event by time t is a natural cubic spline in log t.

    Args:
        log_knots: The strictly increasing knots in log t, including the two boundary knots.
        gammas: The coefficients of the basis of `RoystonParmar`. They must make the spline
            increasing.
    """

    log_knots: Sequence[Array | float]
    gammas: Sequence[Array | float]

    def _build_odds_margin(self) -> RoystonParmar:
        """Return the distribution whose cumulative hazard is the odds of this one."""
        return RoystonParmar(self.log_knots, self.gammas)

    def is_valid(self) -> Array:
        return self._build_odds_margin().is_valid()

    def log_tail_probability(self, t: Array) -> tuple[Array, Array]:
        log_odds = self._build_odds_margin().log_cumhaz(t)
        tail_log_odds = jnp.where(log_odds > 0, -log_odds, log_odds)
        return tail_log_odds - log1p(jnp.exp(tail_log_odds)), log_odds > 0

    def log_hazard(self, t: Array) -> Array:
        # The hazard is the derivative of the odds times the survival probability.
        return self._build_odds_margin().log_hazard(t) + self.log_survival(t)

    def log_prob(self, t: Array) -> Array:
        return self.log_hazard(t) + self.log_survival(t)
