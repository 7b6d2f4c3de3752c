"""Small, plausible faults for `validation.mutations`. Each changes a number that is printed."""
# ruff: noqa: E501

from typing import NamedTuple


class Fault(NamedTuple):
    area: str
    name: str
    case: str
    """One of the catalogue that it affects."""
    file: str
    old: str
    new: str

    def planted(self, source: str) -> str:
        if source.count(self.old) != 1:
            raise ValueError(f"{self.file} does not have {self.old!r} once. Update the fault.")
        return source.replace(self.old, self.new)


_INFER, _INFORMATION = "inference/infer.py", "inference/jackknife.py"
_FAULTS = {
    "design": [
        ("last level as reference", "fosr_interaction", "terms/factors.py", "identity[:, 1:]", "identity[:, :-1]"),
        ("covariates a row out of line", "fosr_default", "terms/build.py", "whole[name][rows]", "whole[name][np.roll(rows, 1)]"),
        ("interaction as a sum", "fosr_interaction", "terms/coding.py", "(own[:, :, None] * columns[:, None, :])", "(own[:, :, None] * columns[:, None, :] + (len(parts) > 1) * own[:, :, None] / 9)"),
        ("clusters ignored", "fosr_cluster", "terms/units.py", "elif not isinstance(cluster, bool | np.bool_):", "elif False:"),
        ("main effect at a covariate of zero", "fosr_interaction", "terms/hypotheses.py", "np.average(factor.values(coding.fitted, str), 0, coding.weights, keepdims=True)", "factor.values(coding.fitted, str).min(axis=0, keepdims=True)"),
        ("columns not centred", "fosr_default", "terms/standardise.py", "(one @ one) * centred", "(one @ one) * 0"),
    ],
    "weights": [
        ("root of the sampling rate", "fosr_rates", "terms/sampling.py", "np.exp(effects)", "np.exp(effects / 2)"),
        ("weights squared", "fosr_rates", "linalg/regressors.py", "root = np.sqrt(weights)", "root = 1.0 * weights"),
        ("full weight at a grid's ends", "fpca_face", "linalg/grids.py", "return np.diff(edges)", "return np.gradient(t)"),
    ],
    "errors": [
        ("crossed sandwich times 0.8", "fmm_crossed_default", "regression/mixed/influence.py", "enlarge(sum_by_unit(own.codes, influence))", "0.8**0.5 * enlarge(sum_by_unit(own.codes, influence))"),
        ("crossed cells counted twice", "fmm_crossed_default", _INFER, "np.maximum(own - shared, 1e-140)", "np.maximum(own, 1e-140)"),
        ("CR2 for CR3", "fosr_default", _INFORMATION, "np.maximum(enlargement, 1)", "np.maximum(enlargement, 1) ** 0.5"),
        ("jackknife without (G - 1) / G", "fosr_cluster", _INFER, "1 - 1 / len(influence))", "1.0)"),
        ("smoothing bias left out", "fosr_default", _INFER, "variance + (estimate - light) ** 2", "variance"),
        ("family's variance weighs half", "fosr_poisson", _INFER, "_PRIOR_DF = 8", "_PRIOR_DF = 4"),
        ("filled values count as seen", "fmm_default_filled", "regression/mixed/evidence.py", "return enlarged * self.active", "return influence"),
        ("leverage of neighbours ignored", "fosr_dropout", _INFER, "maximum_filter1d(enlargement, 3,", "maximum_filter1d(enlargement, 1,"),
    ],
    "degrees of freedom": [
        ("naive, units less columns", "fosr_default", _INFORMATION, "seen**2 / np.maximum(squares, 1e-300)", "0 * seen + self.count - len(contrast)"),
        ("noise variance over n", "fosr_default", "regression/least_squares.py", "problem.equations.n_points - smooth.edf.sum()", "problem.equations.n_points"),
        ("bursts keep their degrees of freedom", "fosr_poisson", _INFER, "np.maximum(1 / df, lumpiness)", "(1 / df)"),
        ("ML variances at each time", "fmm_default", "regression/mixed/pointwise.py", "[inverse + weight * theta", "[0 * inverse + weight * theta"),
    ],
    "critical values": [
        ("band 3% narrow", "fosr_default", "inference/max_t.py", "-factor * own", "-0.97 * factor * own"),
        ("normal quantile for t", "fosr_cluster", _INFER, "t_quantile(errors.df, 1 - level)", "t_quantile(np.inf, 1 - level)"),
        ("one-sided p-values", "fosr_default", _INFER, "2 * special.stdtr(errors.df", "special.stdtr(errors.df"),
        ("Gaussian paths for a t process", "fosr_cluster", "inference/max_t.py", "_MOST_COPIES = 100", "_MOST_COPIES = 1"),
        ("flips not standardised", "fosr_few_units", "inference/sign_flips.py", "np.sqrt(usual / np.maximum(left, 1e-5))", "np.ones(len(left))"),
        ("skewness of the wrong sign", "fosr_skewed", "inference/skewness.py", "np.maximum(-np.sign(q) * skewness, 0)", "np.maximum(np.sign(q) * skewness, 0)"),
        ("skewness left in a test", "fosr_skewed", "inference/skewness.py", "np.maximum(-np.sign(t) * skewness, 0)", "0 * skewness"),
        ("variances not moderated", "fosr_null", "inference/multiscale.py", "_PRIOR_UNITS = 0.5", "_PRIOR_UNITS = 5"),
    ],
    "smoothing": [
        ("fmm's times 5", "fmm_default", "regression/mixed/two_stages.py", "    return smooth, mean", "    return fit_penalised(mean, 5 * smooth.smoothing, fit.scale), mean"),
        ("light fit a third as light", "fosr_cluster", "linalg/penalised_reml.py", "_LIGHTER = 30", "_LIGHTER = 10"),
        ("fosr's doubled", "fosr_default", "regression/least_squares.py", "        df = max(", "        smooth = fit_penalised(problem.equations, 2 * smooth.smoothing)\n        df = max("),
        ("weights' change ignored", "concurrent_binomial", "regression/generalised.py", "_AMPLE = 5000", "_AMPLE = 0"),
    ],
    "scores": [
        ("too much shrinkage", "fpca_face", "components/algebra/blup.py", "grams / noise, products / noise", "grams / noise / 1.5, products / noise / 1.5"),
        ("participant's part left in", "mfpca_face", "components/algebra/blup.py", "whitened - _apply(link, mean[..., shared])", "whitened"),
        ("errors without the participant's", "mfpca_face", "components/algebra/blup.py", "-own_factor.mT @ link @ shared_factor.mT", "0"),
        ("variances left at ML", "fpca_likelihood_sparse", "components/reduced_rank/correction.py", "np.minimum(1 + growth, _MOST_GROWTH)", "np.ones(len(growth))"),
    ],
}  # fmt: skip
FAULTS = [Fault(area, *fault) for area, own in _FAULTS.items() for fault in own]
