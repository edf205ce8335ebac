"""The slope of a metric across windows, by weighted least squares.

Each window counts by its precision. If the windows scatter more than their errors explain, the interval widens.

>>> slope = trend([0, 1, 2, 3, 4], [0.80, 0.79, 0.78, 0.77, 0.76], [0.002] * 5)
>>> round(slope.value, 3), slope.p < 0.01
(-0.01, True)
"""

from typing import Any

import numpy as np

from detectors.paired.difference import Difference

MIN_WINDOWS = 4


def trend(times: Any, values: Any, errors: Any) -> Difference:
    x, y, weights = np.asarray(times, float), np.asarray(values, float), np.asarray(errors, float) ** -2
    x, y = x - np.average(x, weights=weights), y - np.average(y, weights=weights)
    information = float(weights @ x**2)
    slope = float(weights @ (x * y)) / information
    scatter = float(weights @ (y - slope * x) ** 2) / (len(x) - 2)
    return Difference.of(slope, max(scatter, 1.0) / information, len(x) - 2)
