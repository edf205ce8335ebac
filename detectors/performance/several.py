"""Metrics of a model with several classes or labels. Scores have one column for each.

>>> import numpy as np
>>> from detectors.core.patients import Patients
>>> scores = np.array([[0.7, 0.2, 0.1], [0.1, 0.6, 0.3], [0.2, 0.5, 0.3], [0.1, 0.1, 0.8]])
>>> class_metrics(np.array([0, 1, 2, 2]), scores, np.ones(4), Patients(4))["accuracy"].value
0.75
"""

import numpy as np

from detectors.core.arrays import Floats, Ints, dense_ranks
from detectors.core.discrimination import auroc
from detectors.core.estimate import Metric, Undefined, clopper_pearson, from_influence, mean, proportion
from detectors.core.outcomes import Outcomes
from detectors.core.patients import Patients
from detectors.paired.agreement import kappa
from detectors.performance.metrics import f1, log_losses

CLASS_METRICS = ("macro_auroc", "accuracy", "kappa", "micro_f1", "log_loss")
LABEL_METRICS = ("macro_auroc", "micro_f1", "log_loss")
_NO_SCORES = Undefined("the model gives no probabilities")
_EPSILON = float(np.finfo(float).eps)


def macro_auroc(labels: Floats, scores: Floats, weights: Floats) -> tuple[float, Floats] | None:
    """The mean over the columns in which both outcomes occur, and each row's influence. NaN labels are unknown."""
    areas, influence = [], np.zeros(len(labels))
    for label, score in zip(labels.T, scores.T, strict=True):
        known = np.isfinite(label)
        if 0 < label[known].sum() < known.sum():
            area, of_label = auroc(label[known], dense_ranks(score[known]), weights[known])
            areas.append(area)
            influence[known] += of_label
    return (float(np.mean(areas)), influence / len(areas)) if areas else None


def _macro_metric(labels: Floats, scores: Floats, weights: Floats, patients: Patients) -> Metric:
    if (area := macro_auroc(labels, scores, weights)) is None:
        return Undefined("all labelled cases have the same outcome")
    return from_influence(*area, patients, "logit") if area[1].any() else clopper_pearson(area[0], patients.count)


def one_hot(classes: Ints, count: int) -> Floats:
    return np.asarray(classes[:, None] == np.arange(count), float)


def class_losses(classes: Ints, scores: Floats, floor: float = _EPSILON) -> Floats:
    return np.asarray(-np.log(np.clip(scores[np.arange(len(classes)), classes], floor, 1 - floor)))


def class_metrics(
    classes: Ints,
    scores: Floats,
    weights: Floats,
    patients: Patients,
    *,
    ordered: bool = False,
    probabilities: bool = True,
) -> dict[str, Metric]:
    """The metrics of classes numbered from 0. Without `probabilities`, the predicted class scores 1 and others 0."""
    predicted = scores.argmax(axis=1)
    accuracy = proportion(predicted == classes, weights, patients)
    truth = one_hot(classes, scores.shape[1])
    metrics: dict[str, Metric] = {
        "macro_auroc": _macro_metric(truth, scores, weights, patients) if probabilities else _NO_SCORES,
        "accuracy": accuracy,
        "kappa": kappa(classes, predicted, linear=ordered, patients=patients, weights=weights),
        "micro_f1": accuracy,  # With one class a case, the two are equal.
        "log_loss": mean(class_losses(classes, scores), weights, patients, "log") if probabilities else _NO_SCORES,
    }
    if ordered:
        metrics["mae"] = mean(np.abs(predicted - classes).astype(float), weights, patients, "log")
    return metrics


def stacked(labels: Floats, scores: Floats, threshold: float, weights: Floats, patients: Patients) -> Outcomes:
    """Every known label as a case of its own, belonging to its row's patient."""
    rows, columns = np.nonzero(np.isfinite(labels))
    owners = Patients(len(rows), rows if patients.codes is None else patients.codes[rows], unnamed=patients.unnamed)
    return Outcomes(labels[rows, columns], scores[rows, columns], threshold, owners, weights[rows])


def label_metrics(
    labels: Floats, scores: Floats, threshold: float, weights: Floats, patients: Patients, *, probabilities: bool = True
) -> dict[str, Metric]:
    pairs = stacked(labels, scores, threshold, weights, patients)
    losses = log_losses(pairs.labels, pairs.scores)
    return {
        "macro_auroc": _macro_metric(labels, scores, weights, patients) if probabilities else _NO_SCORES,
        "micro_f1": f1(pairs),
        "log_loss": mean(losses, pairs.weights, pairs.patients, "log") if probabilities else _NO_SCORES,
    }
