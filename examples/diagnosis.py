"""One diagnosis among 50, many of them rare, from daily lab panels in a long table with most values missing."""

import numpy as np
import pandas as pd
from scipy.special import softmax

from examples import icu

CLASSES = [f"d{number:02}" for number in range(50)]
LABS = ["lactate", "creatinine", "sodium", "albumin", "bilirubin", "troponin", "glucose", "platelets"]
DAYS = 3


def build(rng, folder, twin, drifted):
    frame, changed = icu.stays(rng, 10_000, drifted)
    levels = rng.normal(size=(len(frame), len(LABS)))
    logits = levels @ rng.normal(0, 0.5, (len(LABS), len(CLASSES))) - 1.5 * np.log(np.arange(1, len(CLASSES) + 1))
    truth = softmax(logits + 1.2 * np.outer(changed, np.arange(len(CLASSES)) == 1), axis=1)
    scores = {f"p_{name}": risk for name, risk in zip(CLASSES, softmax(logits, axis=1).T, strict=True)}
    frame = frame.assign(diagnosis=np.array(CLASSES)[icu.draw_classes(rng, truth)], **scores)

    ordered = 0.3 + 0.4 * np.outer(changed, np.array(LABS) == "lactate")
    stay, lab, day = np.nonzero(rng.random((len(frame), len(LABS), DAYS)) < ordered[:, :, None])
    labs = pd.DataFrame(
        {
            "stay": frame["stay"].to_numpy()[stay],
            "taken": frame["time"].to_numpy()[stay] - pd.to_timedelta(24 * day + 2, "h"),
            "test": np.array(LABS)[lab],
            "result": (10 + 2 * levels[stay, lab] + rng.normal(0, 0.3, len(stay))).round(1),
        }
    )
    measurements = {"source": icu.save(labs, folder, f"{twin}_labs"), "time": "taken", "variable": "test"}
    measurements |= {"value": "result", "variables": LABS, "look_back": f"{DAYS}d"}
    settings = {"stay": "stay", "label": "diagnosis", "score": dict(zip(CLASSES, scores, strict=True))}
    return {
        twin: {"task": "multiclass", "source": icu.save(frame, folder, twin), **settings, "measurements": measurements}
    }


if __name__ == "__main__":
    icu.main(build, __doc__)
