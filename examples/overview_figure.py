"""Draw the README's figure, docs/_static/overview.png, from a simulated study."""

from pathlib import Path

import matplotlib.pyplot as plt

import curvemix as cm

study = cm.simulate.fmm(n_subjects=20, n_trials=10)
effect = cm.fmm(study.formula, study.data).contrast("condition")
t = effect["t"]

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 2.7), layout="constrained")
study.data.plot("y", by="condition", ax=left)
left.set_title("200 trials from 20 participants")
right.fill_between(t, effect["band_lower"], effect["band_upper"], alpha=0.25, label="95% band")
right.plot(t, effect["estimate"], label="estimate")
right.plot(t, study.truth("condition", t), "k--", lw=1, label="truth")
right.axhline(0, color="grey", lw=0.5)
right.set(title="The effect of the condition", xlabel="t")
right.legend(frameon=False)
for ax in (left, right):
    ax.spines[["top", "right"]].set_visible(False)
figure.savefig(Path(__file__).parents[1] / "docs/_static/overview.png", dpi=90)
