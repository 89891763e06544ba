"""Exponential smoothing with a level, a damped trend and a season (Hyndman et al.)."""

from itertools import product
from typing import NamedTuple

import numpy as np

from forecaster.config import options
from forecaster.core.panel import Origins
from forecaster.models.statistical.estimation import (
    build_length_mask,
    compute_aicc,
    estimate_seasonal_factors,
    fit_linear_trend,
    remove_seasonality,
    remove_trend,
    solve_least_squares,
)
from forecaster.models.statistical.local_model import MIN_ROWS, LocalModel, Parameters

MIN_SMOOTHING = 1e-4
MAX_SMOOTHING = 0.9999
INITIALIZATION_SEASONS = 6
MIN_MULTIPLICATIVE_VALUE = 0.1
"""`seasonal: auto` tries multiplicative seasonality only if all values exceed this fraction of their mean."""
DAMPING_BOUNDS = {"none": (1.0, 1.0), "linear": (1.0, 1.0), "damped": (0.8, 0.98)}
SEASONAL_CANDIDATES: dict[str, list[str | None]] = {
    "none": [None],
    "additive": ["add"],
    "multiplicative": ["mul"],
    "auto": [None, "add", "mul"],
}


class EtsParameters(NamedTuple):
    """The smoothing parameters of level, trend and season; the damping factor; and the initial level and trend."""

    alpha: np.ndarray
    beta: np.ndarray
    gamma: np.ndarray
    phi: np.ndarray
    level: np.ndarray
    trend: np.ndarray


def run_ets_filter(
    values: np.ndarray,
    parameters: EtsParameters,
    factors: np.ndarray | None,
    is_multiplicative: bool,
    states: np.ndarray | None = None,
) -> np.ndarray:
    """Return the one-step-ahead forecast of each row.

    If `states` is passed, it receives the state after each row, shape [row, (level, trend, factor), ...].
    """
    if values.shape[1:] == parameters.alpha.shape == (1,):
        # NumPy's scalars give the same results as arrays of one element, several times faster.
        return run_ets_filter(
            values[:, 0],
            EtsParameters(*(parameter[0] for parameter in parameters)),
            None if factors is None else factors[:, 0],
            is_multiplicative,
            None if states is None else states[..., 0],
        )[:, None]
    alpha, beta, gamma, phi, level, trend = parameters
    seasonal_states = [] if factors is None else list(factors)
    has_trend = bool(beta.any() or trend.any())
    fitted = np.empty((len(values), *alpha.shape))
    for row, value in enumerate(values):
        if has_trend:
            trend = phi * trend
            level = level + trend
        if seasonal_states:
            factor = seasonal_states[season_index := row % len(seasonal_states)]
            fitted[row] = level * factor if is_multiplicative else level + factor
            level_update = alpha * ((value / factor if is_multiplicative else value - factor) - level)
        else:
            fitted[row] = level
            level_update = alpha * (value - level)
        level = level + level_update
        if has_trend:
            trend = trend + beta * level_update
        if seasonal_states:
            seasonal_states[season_index] = factor + gamma * (
                (value / level if is_multiplicative else value - level) - factor
            )
        if states is not None:
            states[row] = level, trend, seasonal_states[season_index] if seasonal_states else level
    return fitted


class Ets(LocalModel):
    @staticmethod
    def estimate_parameters(
        model_options: options.Options, values: np.ndarray, lengths: np.ndarray, season: int
    ) -> list[Parameters]:
        assert isinstance(model_options, options.Ets)
        seasonals = SEASONAL_CANDIDATES[model_options.seasonal if season > 1 else "none"]
        trends = ["none", "damped"] if model_options.trend == "auto" else [model_options.trend]
        best_fits: list[tuple[float, Parameters]] = [(np.inf, {})] * len(lengths)
        is_positive = values.min(axis=0) > (MIN_MULTIPLICATIVE_VALUE if model_options.seasonal == "auto" else 0)
        # The non-seasonal form is the fallback for values that do not admit multiplicative seasonality.
        for seasonal, trend in product(dict.fromkeys([*seasonals, None]), trends):
            is_eligible = is_positive if seasonal == "mul" else ~is_positive | (seasonal in seasonals)
            if len(eligible_columns := np.flatnonzero(is_eligible)) and (seasonal in seasonals or seasonals == ["mul"]):
                fits = _fit_form(values[:, eligible_columns], lengths[eligible_columns], trend, seasonal, season)
                for column, fit in zip(eligible_columns, fits, strict=True):
                    best_fits[column] = (
                        fit if fit[0] < best_fits[column][0] or not best_fits[column][1] else best_fits[column]
                    )
        return [parameters for _, parameters in best_fits]

    @staticmethod
    def get_batch_key(parameters: Parameters) -> int:
        form = parameters["form"]
        return int(form["seasonal_periods"] or 0) * (-1 if form["seasonal"] == "mul" else 1)

    def forecast_columns(
        self, parameters: list[Parameters], values: np.ndarray, origins: Origins, steps: int
    ) -> np.ndarray:
        form = parameters[0]["form"]
        columns = origins.series
        rows = origins.rows
        ets_parameters = EtsParameters(*np.array(list(map(_unpack_parameters, parameters))).T)
        is_multiplicative = form["seasonal"] == "mul"
        factors = np.array([entry["form"]["initial_seasonal"] for entry in parameters]).T if form["seasonal"] else None
        states = np.empty((len(values), 3, len(parameters)))
        step_indices = np.arange(steps)
        # A value near 0 would drive the divisor of a seasonal factor toward 0.
        floor = np.array([max(entry.get("range", [0])[0] / entry["unit"] / 2, 1e-6) for entry in parameters])
        run_ets_filter(
            np.maximum(values, floor) if is_multiplicative else values,
            ets_parameters,
            factors,
            is_multiplicative,
            states,
        )
        level, trend, _ = states[rows, :, columns].T
        forecast = level[:, None] + trend[:, None] * np.cumsum(
            ets_parameters.phi[columns, None] ** (step_indices + 1), axis=1
        )
        if factors is None:
            return np.asarray(forecast)
        future_factors = np.vstack([factors, states[:, 2]])[
            rows[:, None] + 1 + step_indices % len(factors), columns[:, None]
        ]
        return np.asarray(forecast * future_factors if is_multiplicative else forecast + future_factors)


def _fit_form(
    values: np.ndarray, lengths: np.ndarray, trend: str, seasonal: str | None, season: int
) -> list[tuple[float, Parameters]]:
    """Fit one ETS form, and return the AICc and the parameters of each column."""
    is_multiplicative = seasonal == "mul"
    has_trend = trend != "none"
    mask = build_length_mask(values, lengths)
    factors = None
    deseasonalized = values
    if seasonal:
        detrended = remove_trend(values, lengths, season, is_multiplicative)
        factors = estimate_seasonal_factors(
            detrended[: INITIALIZATION_SEASONS * season + season // 2], season, is_multiplicative
        )
        deseasonalized = remove_seasonality(values, factors, is_multiplicative)
    level, slope = fit_linear_trend(deseasonalized[:MIN_ROWS], mask[:MIN_ROWS])

    def compute_residuals(trial_parameters: np.ndarray) -> np.ndarray:
        fitted = run_ets_filter(values, EtsParameters(*trial_parameters), factors, is_multiplicative)
        residuals = (values[:, None] - fitted) * mask[:, None]
        if not is_multiplicative:
            return np.asarray(residuals)
        # Relative errors times the geometric mean of the forecasts have the likelihood of additive errors.
        return np.asarray(residuals / fitted * np.exp(np.einsum("rvc,rc->vc", np.log(np.abs(fitted)), mask) / lengths))

    bounds = [
        (MIN_SMOOTHING, MAX_SMOOTHING),
        *(np.multiply(has_component, (MIN_SMOOTHING, MAX_SMOOTHING)) for has_component in (has_trend, bool(seasonal))),
        DAMPING_BOUNDS[trend],
    ]
    bounds += [(-np.inf, np.inf), (-np.inf, np.inf) if has_trend else (0, 0)]
    lower_bounds, upper_bounds = np.array(bounds, float).T[..., None] + np.zeros(len(lengths))
    initial = np.array(np.broadcast_arrays(0.4, 0.05, 0.05, 0.95, level, slope))
    best, sse = solve_least_squares(compute_residuals, initial, lower_bounds, upper_bounds)
    criteria = compute_aicc(sse, lengths, (lower_bounds < upper_bounds).sum(axis=0) + (season - 1) * bool(seasonal))
    form: Parameters = {"trend": "add" if has_trend else None, "damped_trend": trend == "damped", "seasonal": seasonal}
    form |= {"error": seasonal or "add", "seasonal_periods": season if seasonal else None}

    def pack_parameters(column: int) -> Parameters:
        alpha, beta, gamma, phi, level, slope = best[:, column].tolist()
        initial_states = {"initial_level": level} | ({"initial_trend": slope} if has_trend else {})
        initial_states |= {} if factors is None else {"initial_seasonal": factors[:, column].tolist()}
        smoothing_weights = [
            (alpha, True),
            (alpha * beta, has_trend),
            ((1 - alpha) * gamma, seasonal),
            (phi, trend == "damped"),
        ]
        return {"form": form | initial_states, "weights": [weight for weight, is_used in smoothing_weights if is_used]}

    return [(criterion, pack_parameters(column)) for column, criterion in enumerate(criteria.tolist())]


def _unpack_parameters(parameters: Parameters) -> list[float]:
    """Return the fields of `EtsParameters`. Only the form's own weights are stored, in error-correction form."""
    form = parameters["form"]
    stored_weights = iter(parameters["weights"])
    alpha = next(stored_weights)
    beta = next(stored_weights) / alpha if form["trend"] else 0.0
    gamma = next(stored_weights) / (1 - alpha) if form["seasonal"] else 0.0
    return [alpha, beta, gamma, next(stored_weights, 1.0), form["initial_level"], form.get("initial_trend", 0.0)]
