"""One of several classes, in order or not. Labels are class numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from scipy.special import log_softmax, softmax

from detectors.core.arrays import Bools, Floats, Ints
from detectors.core.disclosure import FEW, MIN_PATIENTS, is_small
from detectors.core.estimate import Metric, Undefined
from detectors.core.logistic import RISK_FLOOR
from detectors.core.segment import level_key
from detectors.paired.mcnemar import McNemar, mcnemar
from detectors.performance.metrics import ScoreType, binary_metrics
from detectors.performance.several import (
    CLASS_METRICS,
    class_losses,
    class_metrics,
    one_hot,
)
from monitor.config.checks import Limit
from monitor.config.outcome import OutcomeSettings
from monitor.config.scoring import Recalibration, ScoringSettings
from monitor.core.errors import InputError
from monitor.core.rows import Rows
from monitor.prepare.parsing.codebook import Cells
from monitor.prepare.parsing.precision import Precision
from monitor.prepare.scoring.probabilities import predict_probabilities
from monitor.sources.table import NOT_A_VALUE
from monitor.tasks.binary.baseline import outcomes_of
from monitor.tasks.binary.coding import (
    DEFAULT_THRESHOLDS,
    checked_probabilities,
    read_probabilities,
    risks_as_recorded,
)
from monitor.tasks.protocols import Baseline, Breakdown, Task, Traits, Unsuited
from monitor.tasks.views import (
    CLEARLY_OFF,
    View,
    ViewsBaseline,
    ViewsStrategy,
    binary_rows,
    check_names,
    has_probabilities,
)
from monitor.updates.strategy import (
    Complexity,
    Declined,
    Learner,
    Prediction,
    UpdateStrategy,
)

# The reference of a model with several classes.


_MOST_CLASSES = 12


@dataclass(frozen=True)
class ClassBaseline(ViewsBaseline):
    ordered: bool
    kind: Literal["classes"] = "classes"

    @property
    def traits(self) -> Traits:
        noun = "cases in the second commonest class"
        if self.ordered:
            return Traits((*CLASS_METRICS, "mae"), self.tested, ("kappa", "mae", "accuracy", "macro_auroc"), noun)
        return Traits(CLASS_METRICS, self.tested, ("accuracy", "kappa", "macro_auroc", "log_loss"), noun)

    def _counts(self, rows: Rows) -> Ints:
        return rows.patients.count_by(rows.labels.astype(np.intp), len(self.names))

    def views(self, reference: Rows) -> list[View]:
        """Each class or, for ordered ones, each cut between neighbours; the most even cut speaks for the model."""
        counts, numbers = self._counts(reference), range(len(self.names))
        if self.ordered:
            middle = 1 + int(np.abs(np.cumsum(counts)[:-1] - counts.sum() / 2).argmin())
            return [View(f"{self.names[cut]} or above", tuple(numbers[cut:]), cut == middle) for cut in numbers[1:]]
        rare = tuple(number for number in numbers if counts[number] < MIN_PATIENTS)
        return [
            *(View(self.names[number], (number,)) for number in numbers if number not in rare),
            *([View("the rare classes", rare)] if rare else []),
            *([View("the most likely class", overall=True)] if self.probabilities else []),
        ]

    def seen(self, view: View, rows: Rows) -> Rows:
        if view.columns:
            holds, scores = np.isin(rows.labels, view.columns), rows.scores[:, view.columns].sum(axis=1)
        else:
            holds, scores = rows.labels == rows.scores.argmax(axis=1), rows.scores.max(axis=1)
        return binary_rows(rows, np.where(rows.has_label, holds, np.nan), scores)

    def metrics_of(self, rows: Rows, scores: Floats, *, probabilities: bool) -> dict[str, Metric]:
        classes = rows.labels.astype(np.intp)
        return class_metrics(
            classes, scores, rows.weights, rows.patients, ordered=self.ordered, probabilities=probabilities
        )

    def support(self, rows: Rows) -> int:
        return int(np.sort(self._counts(rows))[-2])

    def _cells(self, rows: Rows) -> tuple[Floats, Ints, Bools, Ints]:
        """The confusion matrix's weights, its patients, its hidden cells, and the classes that it shows.

        Small cells are hidden, and the next smallest in the row too until they hide 11 patients.
        """
        counts, size = self._counts(rows), len(self.names)
        shown = np.sort(np.argsort(-counts, kind="stable")[:_MOST_CLASSES])
        cell = rows.labels.astype(np.intp) * size + rows.scores.argmax(axis=1)
        patients = rows.patients.count_by(cell, size * size).reshape(size, size)
        listed, diagonal = np.isin(np.arange(size), shown), np.eye(size, dtype=bool)
        hidden = ((patients < MIN_PATIENTS) & ~(diagonal & (patients == 0))) | ~np.outer(listed, listed)
        for true in shown:
            if is_small(int(patients[true, hidden[true]].sum())):
                # The diagonal is the last resort: the class's recall would give it away.
                sizes = np.where(diagonal[true], patients[true].sum() + 1, patients[true])
                hidden[true, np.where(hidden[true] | (patients[true] == 0), np.inf, sizes).argmin()] = True
        weights = np.bincount(cell, rows.weights, size * size).astype(float).reshape(size, size)
        return weights, patients, hidden, shown

    def confusion(self, rows: Rows) -> dict[str, dict[str, float | None]]:
        """Of the commonest classes."""
        weights, _, hidden, shown = self._cells(rows)
        return {
            self.names[true]: {
                self.names[index]: None
                if hidden[true, index]
                else round(float(weights[true, index] / weights[true].sum()), 2)
                for index in shown
            }
            for true in shown[self._counts(rows)[shown] >= MIN_PATIENTS]
        }

    def breakdown(self, rows: Rows, apart: Sequence[float] = ()) -> Breakdown:
        """A class's recall and precision are those of the most likely class, as in the confusion matrix."""
        whole = super().breakdown(rows)
        if self.ordered:
            return whole
        table, (_, patients, hidden, shown) = dict(whole.by_outcome), self._cells(rows)
        for view in (part.view for part in self.parts if part.view.columns and part.view.name in table):
            named = np.isin(rows.scores.argmax(axis=1), view.columns).astype(float)
            outcomes = outcomes_of(binary_rows(rows, self.seen(view, rows).labels, named).labelled(), self.threshold)
            metrics = binary_metrics(outcomes, "flag", only=("recall", "precision"))
            withheld = Undefined(f"it would show an outcome of {FEW} patients")
            if any(hidden[index, index] for index in view.columns if index in shown):
                metrics["recall"] = metrics["precision"] = withheld
            # Precision gives the column's total, and so what its hidden cells add up to.
            unseen = (patients * hidden)[:, view.columns]
            if np.count_nonzero(unseen) == 1 or is_small(int(unseen.sum())):
                metrics["precision"] = withheld
            table[view.name] = {**table[view.name], **metrics}
        return replace(whole, by_outcome=table)


# Updates for a model with several classes.


class ClassStrategy(ViewsStrategy):
    baseline: ClassBaseline

    def _truth(self, rows: Rows) -> Floats:
        return one_hot(rows.labels.astype(np.intp), len(self.baseline.names))

    def _correction(self, complexity: Complexity, rows: Rows) -> Recalibration:
        """Intercepts for the classes that are off, a tilt along ordered classes, and perhaps one slope."""
        truth, logs, shares = (
            self._truth(rows),
            np.log(np.maximum(rows.scores, RISK_FLOOR)),
            rows.weights / rows.weights.mean(),
        )
        spread = np.sqrt(shares**2 @ (rows.scores * (1 - rows.scores)) + 1)
        off = np.abs(shares @ (truth - rows.scores)) > CLEARLY_OFF * spread
        tilt = [np.linspace(-1, 1, len(off))] if self.baseline.ordered else []
        basis = np.array([*tilt, *np.eye(len(off))[off]]).reshape(-1, len(off))

        def objective(values: Floats) -> tuple[float, Floats]:
            fitted = log_softmax(values[1:] @ basis + (1 + values[0]) * logs, axis=1)
            residuals = shares[:, None] * (np.exp(fitted) - truth)
            slope = np.sum(residuals * logs) if complexity == Complexity.SLOPE else 0.0
            # A weak prior keeps a class without a case from going to minus infinity.
            loss = values @ values / 8 - shares @ (truth * fitted).sum(axis=1)
            return loss / len(rows), (values / 4 + np.append(slope, basis @ residuals.sum(axis=0))) / len(rows)

        from scipy.optimize import minimize  # Slow to import.

        values = minimize(objective, np.zeros(1 + len(basis)), jac=True, method="L-BFGS-B").x
        if values[0] <= -1:
            raise Declined("the scores no longer rise with the risk")
        intercepts = dict(zip(self.baseline.names, (values[1:] @ basis).round(4).tolist(), strict=True))
        return Recalibration(intercept={k: v for k, v in intercepts.items() if v}, slope=round(1 + float(values[0]), 4))

    def losses(self, rows: Rows, prediction: Prediction) -> Floats:
        if not self.baseline.probabilities:
            return np.asarray(prediction.scores.argmax(axis=1) != rows.labels, float)
        scores = prediction.scores / prediction.scores.sum(axis=1, keepdims=True)
        return class_losses(rows.labels.astype(np.intp), scores, RISK_FLOOR)

    def discordance(self, rows: Rows, baseline: Prediction, candidate: Prediction) -> dict[str, McNemar]:
        first, second = (side.scores.argmax(axis=1) == rows.labels for side in (baseline, candidate))
        return {"accuracy": mcnemar(first, second, rows.patients, rows.weights)}

    def learners(self, sparse: bool, width: int) -> list[Learner]:
        from monitor.updates.learners import classifiers

        return classifiers(sparse=sparse, width=width, probabilities=True, outcomes=len(self.baseline.names))

    def targets(self, rows: Rows) -> Any:
        return np.array(self.baseline.names)[rows.labels.astype(np.intp)]


# The multiclass and ordinal tasks.


# Logged probabilities are rounded, so each may be off by this much.
_ROUNDING = 0.006


def _certain(classes: Floats, count: int) -> Floats:
    return np.where(np.isnan(classes)[:, None], np.nan, one_hot(np.nan_to_num(classes).astype(np.intp), count))


def _far_from_one(scores: Floats) -> Any:
    return np.abs(scores.sum(axis=1) - 1) > min(_ROUNDING * scores.shape[1], 0.2)


class ClassTask(Task):
    def __init__(self, outcome: OutcomeSettings, scoring: ScoringSettings) -> None:
        self.outcome, self.scoring = outcome, scoring
        self.names = names = outcome.classes or list(scoring.score if isinstance(scoring.score, dict) else ())
        if len({level_key(name) for name in names}) < max(len(names), 2):
            raise Unsuited(
                'needs distinct classes, in order: score = { a = "p_a", b = "p_b" }, or classes = ["a", "b"]'
            )
        if (
            not isinstance(outcome.label, str)
            or outcome.positive
            or scoring.threshold
            or outcome.blank_label != "unknown"
        ):
            raise Unsuited("takes one label column, and no positive, threshold or blank_label")
        if scoring.recalibration and isinstance(scoring.recalibration.slope, dict):
            raise Unsuited("takes one recalibration slope for all classes")
        check_names(outcome, scoring, names)

    def _read_classes(self, cells: Cells, column: str) -> Floats:
        numbers = dict.fromkeys([*NOT_A_VALUE, *map(level_key, cells.settings.missing)], np.nan)
        numbers |= {level_key(name): float(number) for number, name in enumerate(self.names)}
        codes, texts = cells.table.distinct(column)
        for code in np.unique(codes):
            if level_key(texts[code]) not in numbers:
                problem = "is not one of the model's classes. Add it to them, or list it under missing."
                raise cells.table.error_at(column, codes, int(code), texts[code], problem)
        return np.asarray(np.array([numbers.get(level_key(text), np.nan) for text in texts])[codes])

    def read_labels(self, cells: Cells) -> Floats:
        return self._read_classes(cells, str(self.outcome.label))

    def read_scores(self, cells: Cells, columns: Any) -> Floats:
        names, score_type = self.names, self.scoring.score_type
        if not isinstance(columns, dict):
            return _certain(
                self._read_classes(cells, columns) if columns else np.full(len(cells.table), np.nan), len(names)
            )
        if score_type == "logit":
            return np.asarray(softmax(np.stack([cells.numbers(columns[name]) for name in names], 1), 1))
        scores = np.stack([read_probabilities(cells, columns[name], score_type) for name in names], axis=1)
        if (wrong := _far_from_one(scores)).any():
            problem = 'the classes\' scores do not add up to 1. Is one missing, or is this task = "multilabel"?'
            raise cells.table.error(columns[names[0]], int(wrong.argmax()), problem)
        return np.asarray(scores / scores.sum(axis=1, keepdims=True))

    def _positions(self, classes: Sequence[Any]) -> Ints:
        """Where each of a model's classes stands among those listed."""
        keys, model_keys = [level_key(name) for name in self.names], [level_key(str(name)) for name in classes]
        if not model_keys or not set(model_keys) <= set(keys):
            raise InputError(
                f"The model's classes, such as {model_keys[:3]}, must all be among those listed in classes."
            )
        return np.array([keys.index(key) for key in model_keys])

    def _in_listed_order(self, values: Floats, classes: Sequence[Any], absent: float = 0.0) -> Floats:
        ordered = np.full((len(values), len(self.names)), absent)
        ordered[:, self._positions(classes)] = values
        return ordered

    def as_classes_of(self, estimator: Any, targets: Any) -> Any:
        by_key = {level_key(str(name)): name for name in estimator.classes_}
        keys = [level_key(str(name)) for name in targets]
        return np.array([by_key[key] for key in keys]) if by_key.keys() >= set(keys) else targets

    def as_recorded(self, scores: Floats, score_type: ScoreType | None, precision: Precision) -> Floats:
        return risks_as_recorded(scores, score_type, precision, self.scoring)

    def from_estimator(self, estimator: Any, inputs: Any) -> tuple[Floats, ScoreType]:
        fitted = list(getattr(estimator, "classes_", []))
        columns = self._positions(fitted)
        if not hasattr(estimator, "predict_proba"):
            return one_hot(columns[[fitted.index(name) for name in estimator.predict(inputs)]], len(self.names)), "flag"
        return self._in_listed_order(predict_probabilities(estimator, inputs), fitted), "probability"

    def from_array(self, output: Floats, classes: Sequence[Any] | None = None) -> Floats:
        # Classes that are only numbered from 0 are those listed, in their order.
        named = classes and (list(classes) != list(range(len(classes))) or set(map(str, classes)) <= set(self.names))
        if classes and named and len(classes) == output.shape[1]:
            output = self._in_listed_order(output, classes, -np.inf if self.scoring.score_type == "logit" else 0.0)
        if output.shape[1] != len(self.names):
            raise InputError(f"The model returns {output.shape[1]} values a case, for {len(self.names)} classes.")
        scores = (
            softmax(output, axis=1)
            if self.scoring.score_type == "logit"
            else checked_probabilities(self.scoring.score_type, output)
        )
        if _far_from_one(scores).any():
            raise InputError('The model\'s values do not add up to 1. If they are logits, set score_type = "logit".')
        return np.asarray(scores / scores.sum(axis=1, keepdims=True))

    def recalibrated(self, scores: Floats, correction: Recalibration) -> Floats:
        intercepts, slopes = np.array([correction.of(name) for name in self.names]).T
        return np.asarray(softmax(intercepts + slopes * np.log(np.maximum(scores, RISK_FLOOR)), axis=1))

    def fit(self, reference: Rows, score_type: ScoreType | None) -> Baseline:
        ordered = self.outcome.task == "ordinal"
        baseline = ClassBaseline(
            self.names, has_probabilities(reference.scores), DEFAULT_THRESHOLDS["probability"], [], ordered
        )
        return baseline.with_views(baseline.views(reference), reference)

    def strategy(self, baseline: ClassBaseline, limits: Mapping[str, Limit]) -> UpdateStrategy:
        return ClassStrategy(baseline, self)
