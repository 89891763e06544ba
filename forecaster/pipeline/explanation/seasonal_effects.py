"""Seasonal effects in a forecast: the deviation of each step from the mean over a full cycle.

Seasonality cannot be perturbed like an input, because most models infer it from the target's history. So it is measured
by Fourier regression on the forecast or, if that is shorter than the cycle, on the preceding rows. Either
way, a cycle is reported only if the preceding rows show it.
"""

from typing import NamedTuple

import numpy as np

from forecaster.config.resolved import ResolvedExperiment
from forecaster.core.panel import Origins, Panel
from forecaster.core.timeline import DAY, WEEK, YEAR, Timeline
from forecaster.pipeline.explanation.cycle_significance import detect_significant_cycles

MAX_HARMONICS = 12
MAX_PAST_CYCLES = 4
MAX_FIT_ROWS = 1000
MIN_F_RATIO = 3.0
"""A cycle in past rows is reported only if its F-ratio exceeds this value."""


class SeasonalCycle(NamedTuple):
    name: str
    period: float


def list_seasonal_cycles(timeline: Timeline, experiment: ResolvedExperiment) -> list[SeasonalCycle]:
    """Return the calendar cycles and any others detected in the data, shortest first."""
    cycles = []
    if timeline.unit != "step":
        steps_per_year = (12 if timeline.unit == "month" else YEAR) * len(timeline.slots) / timeline.period
        steps_per_day = (
            len({slot % DAY for slot in timeline.slots}) if len(timeline.slots) > 1 else timeline.count_steps_in(DAY)
        )
        calendar_periods = {
            "time of day": steps_per_day,
            "day of the week": timeline.count_steps_in(WEEK),
            "time of year": steps_per_year,
        }
        cycles = [SeasonalCycle(name, period) for name, period in calendar_periods.items() if period >= 2]
    for period in (experiment.primary_cycle, *experiment.cycles):
        if period >= 2 and all(abs(period / cycle.period - 1) > 0.01 for cycle in cycles):
            cycles.append(SeasonalCycle(f"cycle of {period} steps", period))
    return sorted(cycles, key=lambda cycle: cycle.period)


def compute_seasonal_effects(
    panel: Panel, origins: Origins, forecast: np.ndarray, gap: int, cycles: list[SeasonalCycle]
) -> list[tuple[SeasonalCycle, np.ndarray]]:
    """Return each cycle with its effect, shape [origin, step, target] like `forecast`; NaN where a series lacks it."""
    origin_count, step_count, target_count = forecast.shape
    leads = gap + 1 + np.arange(step_count)
    effects = np.full((len(cycles), *forecast.shape), np.nan)
    short_cycle_count = sum(cycle.period <= step_count for cycle in cycles)
    future_terms = _build_fourier_terms(leads, cycles)
    is_significant = np.zeros((len(cycles), origin_count, 1, target_count), bool)
    for origin in range(origin_count):
        last_row = origins.rows[origin]
        if not (repeated_cycles := [cycle for cycle in cycles if 2 * cycle.period <= last_row + 1]):
            continue
        has_long_cycles = len(repeated_cycles) > short_cycle_count
        row_count = int(MAX_PAST_CYCLES * repeated_cycles[-1].period) if has_long_cycles else MAX_FIT_ROWS
        past_offsets = (
            Origins.from_ranges(np.array([-min(last_row, row_count - 1)]), np.ones(1, int)).subsample(MAX_FIT_ROWS).rows
        )
        values, previous_values = (
            panel.get_future_targets(origins[origin : origin + 1], np.maximum(past_offsets - lag, -last_row))[0]
            for lag in (0, 1)
        )
        previous_values[past_offsets == -last_row] = np.nan
        past_terms = _build_fourier_terms(past_offsets, repeated_cycles)
        for target in range(target_count):
            is_significant[: len(past_terms), origin, 0, target] = detect_significant_cycles(
                values[:, target], previous_values[:, target], _build_trend_terms(past_offsets), past_terms
            )
            if has_long_cycles:
                effects[short_cycle_count : len(past_terms), origin, :, target] = _estimate_effects_from_history(
                    values[:, target], past_offsets, past_terms, future_terms, short_cycle_count
                )
    effects = np.where(is_significant, effects, np.nan)
    if short_cycle_count:
        remainder = (forecast - np.nansum(effects, axis=0)).transpose(1, 0, 2).reshape(step_count, -1)
        # Within exactly one cycle, the trend and the seasonal shape are not separately identifiable.
        trend_terms = _build_trend_terms(leads)[:, : 1 + (step_count > cycles[short_cycle_count - 1].period)]
        coefficients = _solve_least_squares([trend_terms, *future_terms[:short_cycle_count]], remainder)[1:]
        for index, cycle_coefficients in enumerate(coefficients):
            effects[index] = (
                (future_terms[index] @ cycle_coefficients)
                .reshape(step_count, origin_count, target_count)
                .transpose(1, 0, 2)
            )
    effects = np.where(is_significant, effects, np.nan)
    return [(cycle, effect) for cycle, effect in zip(cycles, effects, strict=True) if np.isfinite(effect).any()]


def _estimate_effects_from_history(
    values: np.ndarray,
    times: np.ndarray,
    past_terms: list[np.ndarray],
    future_terms: list[np.ndarray],
    first_cycle: int,
) -> np.ndarray:
    """Return effects of shape [cycle, step] for the cycles from index `first_cycle` on."""
    is_observed = ~np.isnan(values)
    effects = np.full((len(past_terms) - first_cycle, len(future_terms[0])), np.nan)
    blocks = [block[is_observed] for block in (_build_trend_terms(times), *past_terms)]
    values = values[is_observed]
    if (degrees_of_freedom := len(values) - sum(block.shape[1] for block in blocks)) > 0:
        coefficients = _solve_least_squares(blocks, values)
        components = [
            block @ cycle_coefficients for block, cycle_coefficients in zip(blocks, coefficients, strict=True)
        ]
        noise_variance = (
            np.square(values - sum(components)).sum() / degrees_of_freedom + 1e-12 * np.square(values).mean()
        )
        for index in range(first_cycle, len(past_terms)):
            if np.square(components[index + 1]).sum() > MIN_F_RATIO * noise_variance * past_terms[index].shape[1]:
                # Shrink insignificant harmonics to 0. Otherwise they add ripple to a smooth cycle.
                explained_squares = (
                    np.square(cycle_coefficients := coefficients[index + 1])
                    * np.square(past_terms[index][is_observed]).sum(axis=0)
                    + 1e-300
                )
                effects[index - first_cycle] = future_terms[index] @ (
                    cycle_coefficients * np.maximum(1 - MIN_F_RATIO * noise_variance / explained_squares, 0)
                )
    return effects


def _build_trend_terms(times: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(times)), (times - times.mean()) / (np.ptp(times) + 1)])


def _build_fourier_terms(times: np.ndarray, cycles: list[SeasonalCycle]) -> list[np.ndarray]:
    """Return one [time, term] array per cycle. A harmonic shared by two cycles belongs to the shorter one."""
    blocks = []
    for index, cycle in enumerate(cycles):
        frequencies = np.arange(1, min(MAX_HARMONICS, int(cycle.period / 2)) + 1) / cycle.period
        for shorter_cycle in cycles[:index]:
            frequencies = frequencies[
                ~np.isclose(frequencies * shorter_cycle.period, np.round(frequencies * shorter_cycle.period))
            ]
        angles = 2 * np.pi * times[:, None] * frequencies
        blocks.append(np.hstack([np.cos(angles), np.sin(angles[:, frequencies < 0.5])]))
    return blocks


def _solve_least_squares(blocks: list[np.ndarray], values: np.ndarray) -> list[np.ndarray]:
    """Return the coefficients of each block. A tiny ridge penalty resolves collinear terms."""
    design_matrix = np.hstack(blocks)
    coefficients = np.linalg.solve(
        design_matrix.T @ design_matrix + 1e-8 * np.eye(design_matrix.shape[1]),
        design_matrix.T @ (values - values.mean(axis=0)),
    )
    coefficients[0] += values.mean(axis=0)
    return np.split(coefficients, np.cumsum([block.shape[1] for block in blocks])[:-1])
