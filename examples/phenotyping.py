"""25 conditions at once. Two of them come to be coded more often."""

import numpy as np
from scipy.special import expit

from examples import icu

LABELS = ["sepsis", "kidney_failure", *(f"condition_{number}" for number in range(3, 26))]


def build(rng, folder, twin, drifted):
    frame, changed = icu.stays(rng, 12_000, drifted)
    signs = rng.normal(size=(len(frame), 6))
    log_odds = signs @ rng.normal(0, 0.5, (6, len(LABELS))) + np.linspace(-1.2, -3.2, len(LABELS))
    present = rng.random(log_odds.shape) < expit(log_odds + np.outer(changed, np.arange(len(LABELS)) < 2))
    numeric = {f"sign_{index}": column.round(2) for index, column in enumerate(signs.T)}
    labels = {f"has_{name}": column for name, column in zip(LABELS, present.T, strict=True)}
    scores = {f"p_{name}": expit(column) for name, column in zip(LABELS, log_odds.T, strict=True)}
    settings = {"label": dict(zip(LABELS, labels, strict=True)), "score": dict(zip(LABELS, scores, strict=True))}
    source = icu.save(frame.assign(**numeric, **labels, **scores), folder, twin)
    return {twin: {"task": "multilabel", "source": source, **settings, "numeric": list(numeric), "subgroups": ["sex"]}}


if __name__ == "__main__":
    icu.main(build, __doc__)
