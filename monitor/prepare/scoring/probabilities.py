"""A classifier's probabilities. Not every `predict_proba` returns them."""

from typing import Any

import numpy as np
from scipy.special import expit

from monitor.core.errors import InputError
from monitor.prepare.scoring.thresholds import final_step


def _objective(estimator: Any) -> Any:
    return getattr(final_step(estimator), "objective", None)


def gives_flags(estimator: Any) -> bool:
    """Whether `predict_proba` gives decisions, 0 or 1, as it does with XGBoost's hinge loss."""
    return bool(_objective(estimator) == "binary:hinge")


def predict_probabilities(estimator: Any, inputs: Any) -> Any:
    """The result of `predict_proba`, with XGBoost's log-odds converted. Other values outside 0 to 1 are refused."""
    output = estimator.predict_proba(inputs)
    if _objective(estimator) == "binary:logitraw":
        output = expit(output)
        if output.shape[1] == 2 and estimator.predict(inputs).ndim == 1:  # The first column was 1 - log-odds.
            output[:, 0] = 1 - output[:, 1]
    for table in output if isinstance(output, list) else [output]:
        # An average of probabilities can pass 1 by the rounding of a 32-bit float.
        if (np.abs(np.asarray(table, float) - 0.5) > 0.5 + np.finfo(np.float32).eps).any():
            raise InputError(
                "The model's predict_proba returns values outside 0 to 1. Score it through a function, and if they "
                'are log-odds, set score_type = "logit".'
            )
    return output
