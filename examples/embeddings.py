"""Notes as averaged word embeddings, with vital signs. A new template moves the embeddings."""

import numpy as np
import pandas as pd
import skops.io
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from examples import icu

DIMENSIONS, VITALS = [f"note_{index}" for index in range(64)], ["heart_rate", "systolic_bp"]


def build(rng, folder, twin, drifted):
    meaning, template = rng.normal(0, 0.12, (2, len(DIMENSIONS)))

    def patients(count):
        notes, vitals = rng.normal(size=(count, len(DIMENSIONS))), rng.normal(size=(count, 2))
        died = rng.random(count) < expit(notes @ meaning + vitals @ [0.5, -0.5] - 2.3)
        return pd.DataFrame(np.hstack([notes, vitals * [15, 20] + [88, 120]]), columns=DIMENSIONS + VITALS), died

    skops.io.dump(make_pipeline(StandardScaler(), LogisticRegression()).fit(*patients(30_000)), folder / "notes.skops")
    frame, changed = icu.stays(rng, 12_000, drifted)
    inputs, died = patients(len(frame))
    inputs[DIMENSIONS] += np.outer(changed, template + 0.7 * meaning)
    settings = {"label": "died", "artifact": "notes.skops", "threshold": 0.25, "numeric": VITALS}
    source = icu.save(frame.join(inputs).assign(died=died), folder, twin)
    return {twin: {"source": source, **settings, "embeddings": {"note": "note_{0..63}"}, "subgroups": ["sex"]}}


if __name__ == "__main__":
    icu.main(build, __doc__)
