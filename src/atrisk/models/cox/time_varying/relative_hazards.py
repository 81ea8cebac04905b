"""Products with the matrix of each row's relative hazard at each event time, without forming it.

The pairs of a row and a risk set that contains it are partitioned into tiles, as in a segment tree.
Small tiles are evaluated directly. In a large tile every row is at risk throughout, and its
relative hazard is a smooth function of time, so a Chebyshev interpolant with a checked error gives
a low-rank factorisation. Time is O(n log n), and no sum is computed as a difference.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from atrisk.models.cox.time_varying.time_basis import TimeBasis, count_earlier_knots
from atrisk.numerics import chebyshev

_MAX_DIRECT_ELEMENTS = 2**14  # rows times risk sets
_INTERPOLATION_TOLERANCE = 1e-11  # relative to each row's smallest relative hazard in the tile


class _Tile(NamedTuple):
    """Some rows, and a range of consecutive risk sets."""

    row_indices: np.ndarray
    start: int
    stop: int
    is_complete: bool  # whether every row is in every one of the risk sets


class _Factorisation(NamedTuple):
    """The relative hazards of a tile, with shape (risk sets, rows), as a product of two factors."""

    tile: _Tile
    time_factor: np.ndarray | None  # (risk sets, rank), or None for the identity matrix
    row_factor: np.ndarray  # (rank, rows)


@dataclass(frozen=True, eq=False)
class RelativeHazards:
    """The matrix of exp(linear predictor) by risk set and row, with 0 where a row is not at risk.

    Attributes:
        basis: The functions of time in the linear predictor.
        event_times: The time of each risk set, increasing within a stratum.
        function_values: `basis` at `event_times`, with shape (risk sets, functions).
        start_indices: The index of each row's first risk set.
        stop_indices: The index after each row's last risk set.
        tiles: A partition of the nonzero entries.
        multipliers: Those of the functions in the linear predictors, with shape (rows, functions).
    """

    basis: TimeBasis
    event_times: np.ndarray
    function_values: np.ndarray
    start_indices: np.ndarray
    stop_indices: np.ndarray
    tiles: list[_Tile]
    multipliers: np.ndarray

    @staticmethod
    def from_intervals(
        basis: TimeBasis,
        event_times: np.ndarray,
        start_indices: np.ndarray,
        stop_indices: np.ndarray,
        multipliers: np.ndarray,
    ) -> RelativeHazards:
        """Return the relative hazards with these attributes, and with their tiles computed."""
        function_values = basis.evaluate(event_times)
        tiles = _build_tiles(start_indices, stop_indices)
        return RelativeHazards(
            basis, event_times, function_values, start_indices, stop_indices, tiles, multipliers
        )

    def with_multipliers(self, multipliers: np.ndarray) -> RelativeHazards:
        """Return the matrix for the same rows and risk sets, with other `multipliers`."""
        return replace(self, multipliers=multipliers)

    def sum_by_risk_set(self, row_values: np.ndarray) -> np.ndarray:
        """Return by risk set the sums of `row_values` times the rows' relative hazards.

        The shape changes from (rows, columns) to (risk sets, columns).
        """
        risk_set_sums = np.zeros((len(self.event_times), row_values.shape[1]))
        for tile, time_factor, row_factor in self._iterate_factorisations():
            product = row_factor @ row_values[tile.row_indices]
            risk_set_sums[tile.start : tile.stop] += (
                product if time_factor is None else time_factor @ product
            )
        return risk_set_sums

    def sum_by_row(self, risk_set_values: np.ndarray) -> np.ndarray:
        """Return by row the sums of `risk_set_values` times its relative hazard at each risk set.

        The shape changes from (risk sets, columns) to (rows, columns).
        """
        row_sums = np.zeros((len(self.multipliers), risk_set_values.shape[1]))
        for tile, time_factor, row_factor in self._iterate_factorisations():
            tile_values = risk_set_values[tile.start : tile.stop]
            product = tile_values if time_factor is None else time_factor.T @ tile_values
            row_sums[tile.row_indices] += row_factor.T @ product
        return row_sums

    def _iterate_factorisations(self) -> Iterator[_Factorisation]:
        """Yield the factorised tiles, subdividing those that cannot be interpolated accurately."""
        pending_tiles = list(self.tiles)
        breakpoints = self.basis.breakpoints
        while pending_tiles:
            tile = pending_tiles.pop()
            times = self.event_times[tile.start : tile.stop]
            if (
                not tile.is_complete
                or min(len(times), len(tile.row_indices)) <= chebyshev.NODE_COUNT
            ):
                yield self._evaluate_directly(tile)
                continue
            piece_indices = count_earlier_knots(breakpoints, times)
            if piece_indices[0] != piece_indices[-1]:
                first_piece_size = np.searchsorted(piece_indices, piece_indices[0], "right")
                pending_tiles += _split_tile(tile, int(first_piece_size))
                continue
            scaled_times, series_coefficients, is_accurate = self._interpolate_rows(
                tile.row_indices, times
            )
            if not is_accurate.all():
                inaccurate_tile = tile._replace(row_indices=tile.row_indices[~is_accurate])
                pending_tiles += _split_tile(inaccurate_tile, int((scaled_times < 0).sum()))
                tile = tile._replace(row_indices=tile.row_indices[is_accurate])
                series_coefficients = series_coefficients[:, is_accurate]
            if len(tile.row_indices):
                time_factor = chebyshev.evaluate_basis(scaled_times)
                yield _Factorisation(tile, time_factor, series_coefficients)

    def _evaluate_directly(self, tile: _Tile) -> _Factorisation:
        """Return every relative hazard in `tile`, as a factorisation with no time factor."""
        row_indices = tile.row_indices
        linear_predictors = (
            self.function_values[tile.start : tile.stop] @ self.multipliers[row_indices].T
        )
        if tile.is_complete:
            return _Factorisation(tile, None, np.exp(linear_predictors))
        set_indices = np.arange(tile.start, tile.stop)[:, None]
        is_at_risk = (set_indices >= self.start_indices[row_indices]) & (
            set_indices < self.stop_indices[row_indices]
        )
        linear_predictors *= is_at_risk  # a row that is not at risk must not overflow
        return _Factorisation(tile, None, np.exp(linear_predictors) * is_at_risk)

    def _interpolate_rows(
        self, row_indices: np.ndarray, times: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Interpolate the relative hazards of `row_indices` over the range of the sorted `times`.

        Return the times, or their logs, scaled to [-1, 1]; the Chebyshev coefficients, with shape
        (terms, rows); and whether each row's last two coefficients are negligible.
        """
        uses_log_time = self.basis.uses_log_time
        abscissae = np.log(times) if uses_log_time else times
        half_width = (abscissae[-1] - abscissae[0]) / 2
        centre = abscissae[0] + half_width
        nodes = centre + half_width * chebyshev.NODES
        node_functions = self.basis.evaluate(np.exp(nodes) if uses_log_time else nodes)
        node_hazards = np.exp(node_functions @ self.multipliers[row_indices].T)
        series_coefficients = chebyshev.VALUES_TO_COEFFICIENTS @ node_hazards
        truncation_errors = np.abs(series_coefficients[-2:]).sum(0)
        # A row that overflows is not subdivided, since the sums are not finite in any case.
        is_inaccurate = truncation_errors > _INTERPOLATION_TOLERANCE * node_hazards.min(0)
        return (abscissae - centre) / half_width, series_coefficients, ~is_inaccurate


def _split_tile(tile: _Tile, first_size: int) -> list[_Tile]:
    """Return `tile` as two tiles, the first of which has `first_size` risk sets."""
    boundary = tile.start + first_size
    return [tile._replace(stop=boundary), tile._replace(start=boundary)]


def _build_tiles(start_indices: np.ndarray, stop_indices: np.ndarray) -> list[_Tile]:
    """Return tiles that partition each row's risk sets, `start_indices` up to `stop_indices`."""
    tiles = []
    pending_ranges = [(np.flatnonzero(stop_indices > start_indices), 0, np.iinfo(np.intp).max)]
    while pending_ranges:
        row_indices, start, stop = pending_ranges.pop()
        if not len(row_indices):
            continue
        row_starts, row_stops = start_indices[row_indices], stop_indices[row_indices]
        start, stop = max(start, int(row_starts.min())), min(stop, int(row_stops.max()))
        if len(row_indices) * (stop - start) <= _MAX_DIRECT_ELEMENTS:
            tiles.append(_Tile(row_indices, start, stop, is_complete=False))
            continue
        is_partial = (row_starts > start) | (row_stops < stop)
        if not is_partial.all():
            tiles.append(_Tile(row_indices[~is_partial], start, stop, is_complete=True))
        middle = (start + stop) // 2
        pending_ranges.append((row_indices[is_partial & (row_starts < middle)], start, middle))
        pending_ranges.append((row_indices[is_partial & (row_stops > middle)], middle, stop))
    return tiles
