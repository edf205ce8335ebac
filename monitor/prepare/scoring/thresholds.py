"""The decision threshold inside a scikit-learn model."""

from typing import Any

import numpy as np
from scipy.special import expit

from monitor.core.errors import InputError

# Their decision function is the log-odds.
_LOGISTIC = ("LogisticRegression", "GradientBoostingClassifier", "LinearDiscriminantAnalysis")
_HAIR = 1e-12


def final_step(estimator: Any) -> Any:
    """The model that decides, inside any pipelines, searches and freezing."""
    if type(estimator).__name__ == "FrozenEstimator":
        return final_step(estimator.estimator)
    if hasattr(estimator, "steps"):
        return final_step(estimator.steps[-1][1])
    return final_step(estimator.best_estimator_) if hasattr(estimator, "best_estimator_") else estimator


def has_threshold(estimator: Any) -> bool:
    return type(estimator).__name__ in ("FixedThresholdClassifier", "TunedThresholdClassifierCV")


def positive_class(estimator: Any) -> Any:
    """The class whose score the threshold is applied to, if the model names one."""
    if not has_threshold(model := final_step(estimator)):
        return None
    return model._curve_scorer._get_pos_label() if hasattr(model, "best_threshold_") else model.pos_label


def own_threshold(estimator: Any, event: int) -> float | None:
    """The lowest score at which the model predicts its class number `event`: a probability, if it gives those."""
    if not has_threshold(model := final_step(estimator)):
        return None
    risks = hasattr(model, "predict_proba")
    on_risks = risks and model.response_method != "decision_function"
    threshold = model.best_threshold_ if hasattr(model, "best_threshold_") else model.threshold
    threshold = (0.5 if on_risks else 0.0) if threshold == "auto" else float(threshold)
    positive = positive_class(model)
    if model.classes_[event] != (model.classes_[1] if positive is None else positive):
        threshold = (1 - threshold if on_risks else -threshold) + _HAIR  # A tie goes to the other class.
    if risks and not on_risks:
        if not any(kind in type(final_step(model.estimator)).__name__ for kind in _LOGISTIC):
            raise InputError("The model's own threshold is not a probability. Set threshold to the one that it means.")
        threshold = expit(threshold)
    return float(np.clip(threshold, _HAIR, 1 - _HAIR) if risks else threshold)
