"""Regresses each fidelity score on the detector's P(human), to show whether evasion costs fidelity."""

import numpy as np
import pandas as pd

COLUMNS = ["measure", "n", "mean", "slope", "low", "high", "r"]


def regress_fidelity(fidelity: pd.DataFrame, p_human: pd.Series[float]) -> pd.DataFrame:
    """Return a least-squares fit for each column of `fidelity`, with the slope's 95% interval, or NaN."""
    from scipy import stats

    rows = []
    for measure in fidelity.columns:
        x, y = pd.concat([p_human, fidelity[measure]], axis=1).dropna().to_numpy(float).T
        row = {"measure": measure, "n": len(x), "mean": y.mean() if len(y) else np.nan}
        if len(x) > 2 and np.ptp(x) > 0:
            fit = stats.linregress(x, y)
            margin = stats.t.ppf(0.975, len(x) - 2) * np.nan_to_num(fit.stderr)
            row |= {
                "slope": fit.slope,
                "low": fit.slope - margin,
                "high": fit.slope + margin,
                "r": fit.rvalue,
            }
        rows.append(row)
    return pd.DataFrame(rows, columns=COLUMNS)
