"""Write a simulated study as a wide CSV file, for `make demo` to fit."""

import sys
from pathlib import Path

import curvemix as cm

path = Path(sys.argv[1])
path.parent.mkdir(parents=True, exist_ok=True)
study = cm.simulate.fmm(n_subjects=20, n_trials=10, missing=0.05)
study.data.to_wide().to_csv(path, index=False)
