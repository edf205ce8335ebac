"""Length of stay, in ten ordered classes and in days."""

import numpy as np
from scipy.special import ndtr

from examples import icu

EDGES = np.array([1, 2, 3, 4, 5, 6, 7, 8, 14])
CLASSES = ["under_1", *(f"from_{edge}" for edge in EDGES)]
NOISE = 0.6


def build(rng, folder, twin, drifted):
    frame, changed = icu.stays(rng, 12_000, drifted)
    severity, age = rng.normal([30, 64], [10, 16], (len(frame), 2)).T
    centre = 1.1 + (severity - 30) / 20 + (age - 64) / 80
    days = np.exp(centre + 0.3 * changed + rng.normal(0, NOISE, len(frame)))
    risks = np.diff(ndtr((np.log(EDGES) - centre[:, None]) / NOISE), prepend=0, append=1)
    frame = frame.assign(
        severity=severity.round(),
        age=age.round(),
        days=days.round(2),
        predicted_days=np.exp(centre + NOISE**2 / 2).round(2),
        length=np.array(CLASSES)[EDGES.searchsorted(days)],
        **{f"p_{name}": risk for name, risk in zip(CLASSES, risks.T, strict=True)},
    )
    shared = {"source": icu.save(frame, folder, twin), "numeric": ["severity", "age"], "subgroups": ["sex"]}
    return {
        twin: {"task": "ordinal", "label": "length", "score": {name: f"p_{name}" for name in CLASSES}, **shared},
        f"{twin}_days": {"task": "regression", "label": "days", "score": "predicted_days", **shared},
    }


if __name__ == "__main__":
    icu.main(build, __doc__)
