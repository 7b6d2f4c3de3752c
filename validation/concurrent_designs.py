"""Concurrent designs with known coefficients, as arrays that curvemix and fdars both take."""

from dataclasses import dataclass

import numpy as np

import curvemix as cm


@dataclass(frozen=True)
class Sample:
    t: np.ndarray
    y: np.ndarray
    x: list[np.ndarray]
    beta: np.ndarray
    """(term, time), the intercept first."""

    def fit(self, **options):
        named = {f"x{k}": x for k, x in enumerate(self.x, 1)}
        data = cm.Curves.from_arrays({"y": self.y, **named}, self.t)
        return cm.concurrent(f"y ~ {' + '.join(named)}", data, **options)

    def ours(self, **options):
        return self.fit(**options).coef(self.t)["estimate"].to_numpy().reshape(self.beta.shape)

    def fdars(self, **options):
        from fdars.regression import concurrent_regression

        fit = concurrent_regression(self.x, self.y, self.t, **options)
        return np.vstack([fit["intercept"], fit["beta_curve"]])


def require_fdars():
    try:
        import fdars  # noqa: F401
    except ImportError:
        raise SystemExit("This needs fdars: python -m pip install fdars==0.13.0") from None


def _sample(t, x, beta, errors):
    beta = np.array([np.broadcast_to(each, t.shape) for each in beta])
    return Sample(
        t, beta[0] + sum(b * v for b, v in zip(beta[1:], x, strict=True)) + errors, x, beta
    )


def _smooth(rng, n, t):
    """Random curves of about unit variance."""
    waves = np.cos(np.pi * np.outer(np.arange(8), t)) / np.arange(1, 9)[:, None]
    return rng.standard_normal((n, 8)) @ waves


def manual(rng):
    """The example of fdars' manual."""
    t = np.linspace(0, 1, 50)
    x = [wave(2 * np.pi * t) + rng.normal(0, 0.1, (20, 50)) for wave in (np.sin, np.cos)]
    return _sample(t, x, [0, np.sin(2 * np.pi * t), 0.5], rng.normal(0, 0.05, (20, 50)))


def fast_wave(rng, n=60, m=100, p=2):
    t = np.linspace(0, 1, m)
    x = [_smooth(rng, n, t) + rng.normal(0, 0.3, (n, m)) for _ in range(p)]
    beta = [t, np.sin(6 * np.pi * t), *(1 - k * t**2 for k in range(1, p))]
    return _sample(t, x, beta, rng.normal(0, 0.5, (n, m)))


def correlated(rng):
    t = np.linspace(0, 1, 60)
    x = [_smooth(rng, 50, t) for _ in range(2)]
    errors = 0.3 * _smooth(rng, 50, t) + rng.normal(0, 0.3, (50, 60))
    return _sample(t, x, [np.cos(np.pi * t), np.sin(4 * np.pi * t), t], errors)


def peak(rng):
    t = np.linspace(0, 1, 80)
    x = list(rng.standard_normal((2, 40, 80)))
    beta = [1, np.exp(-0.5 * ((t - 0.4) / 0.05) ** 2), -0.5 * t]
    return _sample(t, x, beta, rng.normal(0, 0.5, (40, 80)))


def gentle(rng):
    t = np.linspace(0, 1, 40)
    x = [_smooth(rng, 25, t) + rng.normal(0, 0.3, (25, 40)) for _ in range(2)]
    return _sample(t, x, [t, 1 + t**2, 0.5], rng.normal(0, 0.5, (25, 40)))


DESIGNS = {design.__name__: design for design in (manual, fast_wave, correlated, peak, gentle)}
OSCILLATING = ("manual", "fast_wave", "correlated")
