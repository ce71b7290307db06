"""The classical time-series baselines of the reproduced papers, fitted per symbol: ARIMA, VAR and GARCH."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from morrow.components.domain.errors import MorrowError
from morrow.components.domain.messages import Message
from morrow.components.features.dataset import Dataset
from morrow.components.features.spans import DateRange
from morrow.components.models.calibration import build_quantiles, estimate_interval_widths
from morrow.components.models.forecaster import Forecaster, Setup

_MIN_FIT_BARS = 100
_MAX_FIT_BARS = 2500
_MAX_ABSOLUTE_RETURN = 0.3
_PERCENT = 100
_VAR_LAGS = 2


class StepForecast(NamedTuple):
    """The moments, from each bar, of the percent return of one future day. A NaN variance selects EWMA volatility."""

    mean: np.ndarray | float
    variance: np.ndarray | float


def _build_series(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """Return [bars, 3]: the target's log return in percent, the range feature and the abnormal volume feature."""
    panel = dataset.panel
    returns = panel.log_return[rows] + np.log(panel.get_column(dataset.task_spec.target)[rows] / panel.close[rows])
    percent_returns = _PERCENT * np.nan_to_num(returns).clip(-_MAX_ABSOLUTE_RETURN, _MAX_ABSOLUTE_RETURN)
    covariates = [dataset.get_feature(name, rows) for name in ("range_5", "turnover_20")]
    return np.stack([percent_returns, *covariates], axis=1)


def _get_parameter_key(symbol: str) -> str:
    return f"of {symbol}"


class PerSymbolForecaster(Forecaster):
    """Fits one model per symbol. A symbol that is new, too short or does not converge gets the naive forecast."""

    is_servable = False

    @abstractmethod
    def _estimate_parameters(self, series: np.ndarray) -> np.ndarray | None:
        """Return the parameters fitted to the result of `_build_series`; None if the fit does not converge."""

    @abstractmethod
    def _iterate_steps(self, parameters: np.ndarray, series: np.ndarray) -> Iterator[StepForecast]:
        """Yield the forecasts for one day ahead, two days ahead, and so on without end."""

    def learn(self, dataset: Dataset, train_range: DateRange, validation_range: DateRange | None, setup: Setup) -> None:
        """Fit each symbol's parameters to its latest bars, then estimate pooled interval widths."""
        panel = dataset.panel
        rows = dataset.rows(train_range, 1)
        for symbol_rows in np.split(rows, np.flatnonzero(np.diff(panel.symbol_index[rows])) + 1):
            if len(symbol_rows) < _MIN_FIT_BARS:
                continue
            parameters = self._estimate_parameters(_build_series(dataset, symbol_rows[-_MAX_FIT_BARS:]))
            if parameters is not None:
                symbol = panel.symbols[panel.symbol_index[symbol_rows[0]]]
                self.arrays[_get_parameter_key(symbol)] = parameters
        if not self.arrays:
            raise MorrowError(Message("it did not converge for any symbol"))
        self.facts["symbols_fitted"] = len(self.arrays)
        rows = dataset.get_labeled_rows(train_range)
        median, volatility = self._predict_moments(dataset, rows)
        self.arrays["band"] = estimate_interval_widths(
            (dataset.compute_forward_return_matrix(rows, train_range) - median) / volatility
        )

    def _predict_moments(self, dataset: Dataset, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the median and the standard deviation of the cumulative log return, each [rows, horizons]."""
        panel = dataset.panel
        horizons = dataset.task_spec.horizons
        median = np.zeros((len(panel), len(horizons)))
        volatility = dataset.compute_horizon_volatility(np.arange(len(panel)))
        for symbol, start, end in zip(panel.symbols, panel.symbol_offsets, panel.symbol_offsets[1:]):
            parameters = self.arrays.get(_get_parameter_key(symbol))
            if parameters is None:
                continue
            mean = np.zeros(end - start)
            variance = np.zeros(end - start)
            steps = self._iterate_steps(parameters, _build_series(dataset, np.arange(start, end)))
            for horizon, step in zip(range(1, max(horizons) + 1), steps):
                mean += step.mean
                variance += step.variance
                if horizon in horizons:
                    index = (slice(start, end), horizons.index(horizon))
                    median[index] = mean / _PERCENT
                    volatility[index] = np.where(np.isnan(variance), volatility[index], np.sqrt(variance) / _PERCENT)
        return median[rows], volatility[rows]

    def quantiles(self, dataset: Dataset, rows: np.ndarray) -> np.ndarray:
        """Return the predicted mean, with the interval scaled by the predicted volatility."""
        median, volatility = self._predict_moments(dataset, rows)
        lower_width, upper_width = self.arrays["band"]
        return build_quantiles(median, lower_width * volatility, upper_width * volatility)


class Arima(PerSymbolForecaster):
    """ARIMA(1, 1, 1) of the log price."""

    def _estimate_parameters(self, series: np.ndarray) -> np.ndarray | None:
        from statsmodels.tsa.arima.model import ARIMA

        result = ARIMA(series[:, 0], order=(1, 0, 1), trend="n", concentrate_scale=True).fit(cov_type="none")
        return result.params if result.mle_retvals["converged"] else None

    def _iterate_steps(self, parameters: np.ndarray, series: np.ndarray) -> Iterator[StepForecast]:
        from scipy.signal import lfilter

        ar_coefficient, ma_coefficient = parameters
        mean = lfilter([ar_coefficient + ma_coefficient], [1, ma_coefficient], series[:, 0])
        while True:
            yield StepForecast(mean, np.nan)
            mean = ar_coefficient * mean


class Var(PerSymbolForecaster):
    """VAR(2) of the return, the range and abnormal volume."""

    def _estimate_parameters(self, series: np.ndarray) -> np.ndarray | None:
        from statsmodels.tsa.api import VAR

        is_varying = np.ptp(series, axis=0) > 1e-9  # bars with only a close have no range and no volume
        if is_varying.sum() < 2:
            return None
        # The rows are the intercept, then one block per lag. Constant series keep coefficients of 0.
        is_fitted_row = np.concatenate([[True], *[is_varying] * _VAR_LAGS])
        parameters = np.zeros((len(is_fitted_row), len(is_varying)))
        parameters[np.ix_(is_fitted_row, is_varying)] = VAR(series[:, is_varying]).fit(_VAR_LAGS).params
        return parameters

    def _iterate_steps(self, parameters: np.ndarray, series: np.ndarray) -> Iterator[StepForecast]:
        first_lag = series
        second_lag = np.vstack([series[:1], series[:-1]])
        while True:
            predicted = parameters[0] + np.hstack([first_lag, second_lag]) @ parameters[1:]
            yield StepForecast(predicted[:, 0], np.nan)
            second_lag = first_lag
            first_lag = predicted


class Garch(PerSymbolForecaster):
    """Predicts the last close, with an interval scaled by GARCH(1, 1) volatility."""

    def _estimate_parameters(self, series: np.ndarray) -> np.ndarray | None:
        from arch import arch_model

        result = arch_model(series[:, 0], mean="zero", rescale=False).fit(disp="off", show_warning=False)
        return np.append(result.params, series[:, 0].var()) if result.convergence_flag == 0 else None

    def _iterate_steps(self, parameters: np.ndarray, series: np.ndarray) -> Iterator[StepForecast]:
        from scipy.signal import lfilter

        omega, alpha, beta, initial_variance = parameters
        variance, _ = lfilter([1], [1, -beta], omega + alpha * series[:, 0] ** 2, zi=[beta * initial_variance])
        while True:
            yield StepForecast(0.0, variance)
            variance = omega + (alpha + beta) * variance
