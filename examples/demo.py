"""Fit a simulated study, print the summary, and save the coefficient plot as demo.png."""

from pathlib import Path

import curvemix as cm

study = cm.simulate.fosr(n_curves=120, n_points=80, missing=0.1)
fit = cm.fosr("y ~ group + age", study.data)
print(fit.summary())

figure = fit.plot()
for ax, term in zip(figure.axes, fit.terms, strict=True):
    ax.plot(fit.grid, study.truth(term, fit.grid), "k--", lw=1)
path = Path("demo.png").resolve()
figure.savefig(path, dpi=150)
print(f"\nSaved {path}. The dashed lines are the true coefficients.")
