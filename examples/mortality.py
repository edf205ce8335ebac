"""In-hospital mortality from the first 48 hours, with 13% events. A Python function is the model."""

import numpy as np
from scipy.special import expit

from examples import icu

MODEL = """from scipy.special import expit


def predict(frame):
    signs = (frame["age"] - 64) / 30 + (frame["lactate"] - 2) / 1.2 - (frame["coma_scale"] - 11) / 4
    return expit(signs - 2.35)
"""


def build(rng, folder, twin, drifted):
    frame, changed = icu.stays(rng, 16_000, drifted)
    age, lactate, coma_scale = rng.normal([64, 2, 11], [16, 0.8, 3], (len(frame), 3)).round(1).T
    log_odds = (age - 64) / 30 + (lactate - 2) / 1.2 - (coma_scale - 11) / 4 - 2.35
    died = rng.random(len(frame)) < expit(log_odds + np.log(1.8) * changed)
    frame = frame.assign(age=age, lactate=lactate, coma_scale=coma_scale, died=died)
    (folder / "model.py").write_text(MODEL)
    settings = {"label": "died", "function": "model.py:predict", "threshold": 0.25, "subgroups": ["sex"]}
    return {twin: {"source": icu.save(frame, folder, twin), **settings, "numeric": ["age", "lactate", "coma_scale"]}}


if __name__ == "__main__":
    icu.main(build, __doc__)
