"""For each earlier version of the format, what edits its records into those of the next."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

Records = list[dict[str, Any]]

# With these values, a result gives the numbers that it gave when it was saved.
_ADDED_IN_2: dict[str, dict[str, object]] = {
    "aligner": {"robust": False},
    "design": {"covariances": None},
    "factor_posterior": {"cautious": False},
    "registration": {"n_wild": 0},
    "scalar_model": {"fitted_fill": None},
    "sampling": {"unity": None},
    **{kind: {"gaps": None, "zero_outside": True} for kind in ("integral", "predicted_integral")},
    "fpca": {"predictive": None},
    "mfpca": {"predictive": None},
}


def _from_1(records: Records) -> None:
    for record in records:
        record["fields"].update(_ADDED_IN_2.get(record["kind"], {}))
        if record["kind"] == "same_time_fit":
            # Predictions' errors were relative to the reported residual variances.
            record["fields"]["error_scales"] = record["fields"]["variances"]
        if record["kind"] == "mixed_fit":
            # One covariance weighted the fit and made the predictions, whose errors are stored.
            record["fields"]["predictive"] = {
                "tuple": [record["fields"]["evaluation"], {"tuple": []}]
            }


_ADDED_IN_3: dict[str, dict[str, object]] = {
    **{kind: {"ends": {"tuple": []}} for kind in ("component_inputs", "factor_problem")},
    "factor_posterior": {"sampled": None, "steady": {"tuple": []}},
    "free_shapes": {"has_spread": False},
    "random_structure": {"refitted": False},
    "same_time_fit": {"gaps": {"tuple": [0, 0]}},
    "sampling": {"raw_skewness": True},
    "gap_model": {"companions": {"map": []}},
    "scalar_fit": {"rivals": {"tuple": []}},
    "scalar_light_fit": {"pulls": None},
    **{kind: {"coarse": False} for kind in ("integral", "predicted_integral")},
    "warped_channel": {"spreads": None},
}


def _from_2(records: Records) -> None:
    for record in records:
        record["fields"].update(_ADDED_IN_3.get(record["kind"], {}))


MIGRATIONS: dict[int, Callable[[Records], None]] = {1: _from_1, 2: _from_2}
