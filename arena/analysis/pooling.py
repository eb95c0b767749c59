"""`pooled.csv`: one figure and interval from those of several seeds."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from arena.runs.result import RunResult
from arena.runs.run import get_move_name

_QUANTILES = ndtri((np.arange(200) + 0.5) / 200) / ndtri(0.975)


def pool_seeds(result: RunResult) -> pd.DataFrame:
    """Return each metric's mean over seeds, and the middle 95% of their sampling distributions together.

    That is the paper's pooling of bootstrap resamples over splits, with each seed's distribution rebuilt from
    its interval as two half-normals. It is a prediction interval for one more seed. A seed whose move was no
    contest is left out. If every seed's was, the row has the `status` "no contest".
    """
    results, axes = result.results, list(result.games[0].axes)
    keys = [column for column in results if column not in ("seed", "value", "low", "high")]
    uncontested = {
        (outcome.seed, outcome.lane, get_move_name(outcome.round), *outcome.axes.values())
        for outcome in result.round_outcomes
        if outcome.status == "no contest"
    }
    # A slice is of its own round's move, unless it is named after an earlier one.
    is_earlier = results["slice"].str.fullmatch(r"naive|move-\d+")
    moves = results["slice"].where(is_earlier, results["round"].map(get_move_name))
    row_keys = zip(results.seed, results.detector, moves, *(results[axis] for axis in axes), strict=True)
    is_contested = np.array([key not in uncontested for key in row_keys], bool)
    estimates, names, rows = results[["value", "low", "high"]].to_numpy(float), results[keys].to_numpy(), []
    for indices in sorted(map(np.asarray, results.groupby(keys, sort=False).indices.values()), key=min):
        contested = indices[is_contested[indices]]
        pooled = _pool_estimates(estimates[contested if len(contested) else indices])
        rows.append((*names[indices[0]], *pooled, "" if len(contested) else "no contest"))
    return pd.DataFrame(rows, columns=[*keys, "seeds", "value", "low", "high", "status"]).round(6)


def _pool_estimates(estimates: np.typing.NDArray[np.float64]) -> tuple[int, float, float, float]:
    """Return the seed count, the mean and the interval, from rows of value, low and high."""
    value, low, high = estimates[~np.isnan(estimates[:, 0])].T[:, :, None]
    if len(value) < 2:
        return (1, value[0, 0], low[0, 0], high[0, 0]) if len(value) else (0, np.nan, np.nan, np.nan)
    draws = value + _QUANTILES * np.where(_QUANTILES < 0, value - low, high - value)
    bounds = np.clip(np.quantile(draws, [0.025, 0.975]), low.min(), high.max())
    return len(value), value.mean(), bounds[0], bounds[1]
