"""An attention network in ONNX over 12 steps of 76 values from a long table. Its weights are set, not trained."""

import numpy as np
import onnx.parser
import pandas as pd
from onnx import numpy_helper
from scipy.special import expit, softmax

from examples import icu

VARIABLES, STEPS = [f"v{number}" for number in range(76)], 12
KEY = np.eye(76, 1, dtype=np.float32) / 2
VALUE = np.concatenate([[1.1, -0.6, 0.4], np.zeros(73)]).astype(np.float32)[:, None]
BIAS = np.float32(-2.4)
NETWORK = """
<ir_version: 9, opset_import: ["" : 13]>
attention (float[cases, steps, 76] sequence) => (float[cases, 1] risk) <int64[1] over_steps = {1}> {
    keys = MatMul(sequence, key)
    attention = Softmax<axis = 1>(keys)
    values = MatMul(sequence, value)
    weighted = Mul(attention, values)
    context = ReduceSum<keepdims = 0>(weighted, over_steps)
    log_odds = Add(context, bias)
    risk = Sigmoid(log_odds)
}
"""


def log_odds(sequence, value=VALUE):
    return (softmax(sequence @ KEY, axis=1) * (sequence @ value)).sum(axis=(1, 2)) + BIAS


def build(rng, folder, twin, drifted):
    network = onnx.parser.parse_model(NETWORK)
    weights = {"key": KEY, "value": VALUE, "bias": np.array(BIAS)}
    network.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    onnx.save(network, folder / "attention.onnx")

    frame, changed = icu.stays(rng, 8000, drifted)
    shape = len(frame), STEPS, len(VARIABLES)
    sequence = (rng.normal(size=(len(frame), 1, len(VARIABLES))) + rng.normal(0, 0.3, shape)).round(2)
    truth = np.where(changed, log_odds(sequence, np.roll(VALUE, 1)), log_odds(sequence))
    frame["died"] = rng.random(len(frame)) < expit(truth)
    # Vital signs at every step, and the rest now and then.
    stay, step, variable = np.nonzero((np.arange(len(VARIABLES)) < 4) | (rng.random(shape) < 0.05))
    chart = pd.DataFrame(
        {
            "stay": frame["stay"].to_numpy()[stay],
            "charted": frame["time"].to_numpy()[stay] - pd.to_timedelta(4 * (STEPS - step) - 1, "h"),
            "item": pd.Categorical.from_codes(variable, VARIABLES),
            "value": sequence[stay, step, variable],
        }
    )
    measurements = {"source": icu.save(chart, folder, f"{twin}_chart"), "time": "charted", "variable": "item"}
    measurements |= {"value": "value", "variables": VARIABLES, "look_back": "48h", "step": "4h", "summaries": ["mean"]}
    settings = {"stay": "stay", "label": "died", "artifact": "attention.onnx", "threshold": 0.25}
    return {twin: {"source": icu.save(frame, folder, twin), **settings, "measurements": measurements}}


if __name__ == "__main__":
    icu.main(build, __doc__)
