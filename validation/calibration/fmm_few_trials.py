"""fmm with few trials: BLUPs' coverage, the bias of counts, and gaps after high values."""

import numpy as np
import pandas as pd

import curvemix as cm
from validation.calibration import study
from validation.markdown import table

T = np.linspace(0, 1, 18)


def cosines_at(t):
    return np.cos(np.pi * np.arange(6)[:, None] * t) / (1 + np.arange(6))[:, None]


def mean_at(t):
    return 1 + np.cos(5 * t) / 2


COSINES, MEAN = cosines_at(T), mean_at(T)


def draw(cell, seed, t=T):
    """The generator, each curve's participant, and what gives n random curves."""
    random = np.random.default_rng(seed)
    subject = np.arange(cell["participants"]).repeat(cell["trials"])
    return random, subject, lambda n=subject.size: random.normal(size=(n, 6)) @ cosines_at(t)


def blups(cell, seed):
    random, subject, curves = draw(cell, seed)
    own, slopes = (cell["sd"] * share * curves(cell["participants"]) for share in (1, 0.5))
    values, columns = {"x": curves()}, {"id": subject, "z": random.normal(size=len(subject))}
    x = values["x"] if cell["slope"] == "x" else columns["z"][:, None]
    y = MEAN + own[subject] + slopes[subject] * x + 0.5 * curves()
    values["y"] = y + 0.3 * random.normal(size=y.shape)
    data = cm.Curves.from_arrays(values, T, pd.DataFrame(columns))
    found = cm.fmm("y ~ {slope} + (1 + {slope} | id)".format(**cell), data).random_effects(T)
    inside = abs(found.estimate - np.stack([own, slopes], 1).ravel()) < 1.96 * found.se
    covered = 100 * inside.groupby(found.term).mean()
    return {"intercepts": covered["Intercept"], "slopes": covered[cell["slope"]]}


def counts(cell, seed):
    """The error is about the drawn participants' mean, which takes out most of its noise."""
    random, subject, curves = draw(cell, seed)
    link = MEAN + 0.5 * curves(cell["participants"])
    mean = np.exp(link[subject] + 0.3 * curves())
    if cell["family"] == "negative_binomial":
        mean *= random.gamma(4, 1 / 4, mean.shape)
    data = cm.Curves.from_arrays({"y": random.poisson(mean)}, T, pd.DataFrame({"id": subject}))
    fit = cm.fmm("y ~ 1 + (1 | id)", data, family=cell["family"])
    truth = link.mean() + 0.3**2 * (COSINES**2).sum(axis=0).mean() / 2
    return {"intercept's bias": fit.coef(T).estimate.mean() - truth}


def dropout(cell, seed):
    """With a chance of 0.3, a gap follows each value that is too far `above` the mean."""
    t = np.linspace(0, 1, cell["points"])
    random, subject, curves = draw(cell, seed, t)
    own, x, mean = 0.6 * curves(cell["participants"])[subject], curves(), mean_at(t)
    y = mean + own + x / 2 + 0.5 * curves() + 0.3 * random.normal(size=x.shape)
    ends = (y > mean + cell["above"]) & (random.random(y.shape) < 0.3)
    lost = np.zeros(y.shape, bool)
    for j in range(len(t)):
        lost[ends[:, j] & ~lost[:, j], j + 1 : j + 1 + cell["gap"]] = True
    fits = []
    for values in (y, np.where(lost, np.nan, y)):
        data = cm.Curves.from_arrays({"y": values, "x": x}, t, pd.DataFrame({"id": subject}))
        fits.append(cm.fmm("y ~ x + (1 | id)", data))
    bias = fits[1].average().estimate.to_numpy() - fits[0].average().estimate.to_numpy()
    found, truth = fits[1].coef(t), np.append(mean, 0 * t + 0.5)
    inside = (found.band_lower <= truth) & (truth <= found.band_upper)
    return {
        "share lost": lost.mean(),
        "intercept's bias": bias[0],
        "slope's bias": bias[1],
        "bands": 100 * inside.groupby(found.term).all().mean(),
    }


def early_stop(cell, seed):
    """Four in five participants stop before a peak of 3, whose height follows their own level."""
    t = np.linspace(0, 1, 24)
    random, subject, curves = draw(cell, seed, t)
    n, peak = cell["participants"], np.exp(-0.5 * ((t - t[16]) / 0.06) ** 2)
    own = 0.6 * curves(n)
    own += (3 + own[:, :1] + random.normal(0, 0.6, (n, 1))) * peak
    y = own[subject] + 0.5 * curves() + random.normal(0, 0.3, (len(subject), len(t)))
    urge = random.normal(size=n) + cell["by_level"] * y[:, :10].reshape(n, -1).mean(axis=1)
    y[(urge > np.quantile(urge, 0.2))[subject], 10:] = np.nan
    data = cm.Curves.from_arrays({"y": y}, t, pd.DataFrame({"id": subject}))
    top = cm.fmm("y ~ 1 + (1 | id)", data).coef(t).iloc[16]
    return {"peak's bias": top.estimate - 3, "covered": 100 * (top.lower <= 3 <= top.upper)}


def slow_half(cell, seed):
    """Counts follow x, or only the slow half of its variance. Their same-time slope is 0.3."""
    random, subject, curves = draw(cell, seed)
    drive, own = curves(), 0.5 * curves(cell["participants"])
    x = drive + random.normal(size=drive.shape) * np.linalg.norm(COSINES, axis=0)
    slow = cell["follows"] == "slow half"
    y = random.poisson(np.exp(MEAN + (0.6 * drive if slow else 0.3 * x) + own[subject]))
    data = cm.Curves.from_arrays({"y": y, "x": x}, T, pd.DataFrame({"id": subject}))
    fit = cm.fmm("y ~ x + (1 | id)", data, family=cell["family"])
    level = (MEAN + own.mean(axis=0) + slow * 0.3**2 * (COSINES**2).sum(axis=0)).mean()
    slope, found = fit.average().iloc[1], fit.coef(T)
    inside = (found.band_lower <= 0.3) & (found.band_upper >= 0.3)
    return {
        "slope": slope.estimate,
        "interval": 100 * (slope.lower <= 0.3 <= slope.upper),
        "band": 100 * inside[found.term == "x"].all(),
        "intercept's bias": found.estimate[: len(T)].mean() - level,
    }


def stopped_counts(cell, seed):
    """Half the participants stop half-way, mostly after high counts. A trial's x is persistent."""
    random, subject, curves = draw(cell, seed)
    n, half = cell["participants"], len(T) // 2
    own, x = 0.5 * curves(n), curves() / 2 + random.normal(size=(len(subject), 1))
    y = random.poisson(np.exp(MEAN + 0.3 * x + own[subject])).astype(float)
    early = y[:, :half].reshape(n, -1).mean(axis=1)
    urge = early / early.std() + random.normal(size=n)
    y[(urge > np.median(urge))[subject], half:] = np.nan
    data = cm.Curves.from_arrays({"y": y, "x": x}, T, pd.DataFrame({"id": subject}))
    fit = cm.fmm("y ~ x + (1 | id)", data, family="poisson")
    level, slope = fit.coef(T[half:]).estimate.to_numpy().reshape(2, -1).mean(axis=1)
    return {"slope": slope, "intercept's bias": level - (MEAN + own)[:, half:].mean()}


def design(participants, trials, **more):
    return {"participants": participants, "trials": trials} | more


FEW = (10, 2, 0.6), (25, 3, 0.6), (25, 3, 0.15)
GAPS = (18, 18, 1), (18, 18, -0.5), (128, 2, 1), (128, 10, 1)
SLOW = (
    (60, 2, "slow half", "poisson"),
    (60, 2, "slow half", "negative_binomial"),
    (30, 8, "slow half", "poisson"),
    (60, 2, "x", "poisson"),
)
STUDIES = {
    blups: [design(n, trials, slope=s, sd=sd) for s in "zx" for n, trials, sd in FEW],
    counts: [design(80, 3, family=family) for family in ("poisson", "negative_binomial")],
    early_stop: [design(40, 3, by_level=slope) for slope in (0, 1.5)],
    slow_half: [design(n, trials, follows=what, family=family) for n, trials, what, family in SLOW],
    stopped_counts: [design(60, 2)],
    dropout: [design(60, 4, points=m, gap=gap, above=above) for m, gap, above in GAPS],
}


def main():
    given = study.parser(__doc__, 100).parse_args()
    for replicate, cells in STUDIES.items():
        results = study.run("Fitting", replicate, cells, given.replicates, given.seed, given.jobs)
        means = [{k: f"{v.mean():.3f} ± {v.sem():.3f}" for k, v in own.items()} for own in results]
        print(table([cell | own for cell, own in zip(cells, means, strict=True)]), flush=True)


if __name__ == "__main__":
    main()
