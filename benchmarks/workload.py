"""The fields that all benchmark workloads share."""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Workload:
    """The size of a benchmark problem and its criteria for comparison with peer packages.

    Attributes:
        row_count: Number of simulated rows.
        target_speedups: Target ratio of the peer's time to atrisk's, by peer package.
            None runs the peer without a target.
        first_call_target_speedup: The same target for the first call, which includes compilation.
        tolerance: Largest accepted difference between results, relative to `max(1, |result|)`.
        is_peer_incorrect: Whether the peer's result is known to be wrong, so that a difference
            does not fail the run.
    """

    row_count: int
    target_speedups: dict[str, float | None] = field(default_factory=dict)
    first_call_target_speedup: float | None = None
    tolerance: float = 1e-3
    is_peer_incorrect: bool = False
