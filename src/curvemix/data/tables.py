"""Write curves back to long and wide tables."""

from __future__ import annotations

from collections.abc import Container

import numpy as np
import pandas as pd

from curvemix.data.storage import Contents, Stored


def long_table(contents: Contents) -> pd.DataFrame:
    layout = contents.layout
    curve = np.repeat(np.arange(layout.n_curves), layout.lengths)
    taken = {*contents.covariates.columns, *contents.stored}
    table = contents.covariates.take(curve).reset_index(drop=True)
    if not contents.curve_columns:
        table.insert(0, _free_name("curve", taken), curve)
    table[_free_name(contents.time_name, taken)] = layout.point_times()
    for name, stored in contents.stored.items():
        values = layout.flatten(stored.read())
        if name in contents.covariates.columns:
            table[name] = table[name].where(~np.isnan(values))
        else:
            table[name] = _decode(stored, values)
    return table


def wide_table(contents: Contents, grid: np.ndarray) -> pd.DataFrame:
    # The shortest text that reads back as the same number.
    suffixes = [np.format_float_positional(time, trim="-") for time in grid]
    parts = [contents.covariates]
    for name, stored in contents.stored.items():
        if name not in contents.covariates.columns:
            values = stored.read()
            cells = np.asarray(_decode(stored, values.reshape(-1))).reshape(values.shape)
            parts.append(pd.DataFrame(cells, columns=[f"{name}_{s}" for s in suffixes], copy=True))
    return pd.concat(parts, axis=1)


def _decode(stored: Stored, values: np.ndarray) -> np.ndarray | pd.api.extensions.ExtensionArray:
    if stored.levels is None:
        return values
    return stored.levels.array.take(np.nan_to_num(values, nan=-1).astype(int), allow_fill=True)


def _free_name(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name
