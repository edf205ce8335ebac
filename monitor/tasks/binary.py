"""Binary outcomes. A model gives probabilities (`RiskTask`), or only points or a yes or no (`FlagTask`)."""

from abc import abstractmethod
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import expit

from detectors.concept.cases import Cases, flag_cases, risk_cases
from detectors.core.arrays import Floats, Ints
from detectors.core.estimate import Estimate, Metric
from detectors.core.finding import Check
from detectors.core.logistic import logit
from detectors.core.outcomes import Outcomes
from detectors.core.patients import MIN_PATIENTS, Patients
from detectors.core.spline import Spline
from detectors.data.numeric import NumericDrift
from detectors.data.rate import RateDrift
from detectors.performance.attribution import Driver, rank_drivers
from detectors.performance.calibration import Curve
from detectors.performance.curves import calibration_points, threshold_points
from detectors.performance.expected import expected_metrics
from detectors.performance.harm import Harm, flag_harms, risk_harms
from detectors.performance.input_effects import InputEffects
from detectors.performance.metrics import BINARY_METRICS, ScoreType, binary_metrics
from detectors.performance.stays import STAY_METRICS, alert_rate, stay_metrics
from monitor.config import Version
from monitor.config.scoring import Recalibration
from monitor.core.errors import InputError
from monitor.core.periods import DAY
from monitor.core.record import Curves
from monitor.core.rows import LEAD, STAY, Rows
from monitor.prepare.numbers import NumberStyle, is_text, read_numbers
from monitor.prepare.words import is_yes_or_no, level_key, read_yes_no
from monitor.sources.table import RawTable
from monitor.tasks.base import OutputWatch, Task

if TYPE_CHECKING:
    from monitor.updates.ladder import Ladder

# What scikit-learn's predict does.
DEFAULT_THRESHOLDS: dict[ScoreType, float] = {"probability": 0.5, "points": 0.0, "flag": 0.5}
# The tail at which a reference is held to be worse than chance.
_PLAINLY = 1e-4


def outcomes_of(rows: Rows, threshold: float, scores: Floats | None = None) -> Outcomes:
    return Outcomes(rows.labels, rows.scores if scores is None else scores, threshold, rows.patients, rows.weights)


def read_outcome(spec: Version, table: RawTable, column: str) -> Floats:
    blank = 0.0 if spec.outcome.blank_label == "negative" else np.nan
    return read_yes_no(table, column, spec.outcome.positive, spec.outcome.negative, spec.source.missing, blank)


def read_probabilities(table: RawTable, column: str, style: NumberStyle, score_type: str | None) -> Floats:
    scores: Floats
    if score_type == "percent":
        scores = read_numbers(table, column, replace(style, percent="number")) / 100
    else:
        scores = read_numbers(table, column, style)
    if score_type == "logit":
        return np.asarray(expit(scores))
    if (outside := (scores < 0) | (scores > 1)).any():
        problem = (
            'the score is not a probability. For 0 to 100 set score_type = "percent"; for any other scale set '
            'score_type = "points" and a threshold; and list a code for no score under missing.'
        )
        raise table.error(column, int(outside.argmax()), problem)
    return scores


def read_binary_scores(
    table: RawTable, column: str, style: NumberStyle, score_type: str | None, positive: list[str], negative: list[str]
) -> Floats:
    if score_type == "points":
        return read_numbers(table, column, style)
    if is_text(table.data[column]):
        words = table.distinct(column)[1]
        if is_yes_or_no(words):
            return read_yes_no(table, column, missing=style.missing)
        if len(words) < 10 and {level_key(word) for word in positive} & {
            level_key(word) for word in words if word.isalpha()
        }:
            return read_yes_no(table, column, positive, negative, style.missing)
    return read_probabilities(table, column, style, score_type)


def checked_probabilities(spec: Version, output: Floats) -> Floats:
    """What a network or a function returned, as probabilities unless it is declared to be in points."""
    scores = (
        expit(output)
        if spec.scoring.score_type == "logit"
        else output / (100 if spec.scoring.score_type == "percent" else 1)
    )
    if spec.scoring.score_type != "points" and ((scores < 0) | (scores > 1)).any():
        raise InputError('The model returns values outside 0 to 1. If they are log-odds, set score_type = "logit".')
    return np.asarray(scores)


def _event_position(spec: Version, classes: Any) -> int:
    keys = [level_key(str(name)) for name in classes]
    for wanted in ({level_key(name) for name in spec.outcome.positive}, {"1", "yes", "y"}):
        if len(keys) == 2 and (matches := [index for index, key in enumerate(keys) if key in wanted]):
            return matches[0]
    raise InputError(f"The model's classes are {keys[:5]}. It must have two; name the event's: positive = \"...\".")


class BinaryOutputs(OutputWatch):
    def __init__(
        self, task: "BinaryTask", reference: Rows, patients: Patients, score_name: str, label_name: str
    ) -> None:
        scored, labelled = reference.has_score, reference.has_label
        self.scores: NumericDrift | RateDrift
        if task.score_type == "flag":
            flags = reference.scores[scored] >= task.threshold
            self.scores = RateDrift(flags, patients[scored], subject=score_name, kind="score", noun="Flagged")
        else:
            self.scores = NumericDrift(reference.scores[scored], patients[scored], subject=score_name, kind="score")
        people = patients[labelled].reweighted(reference.weights[labelled])
        self.labels = RateDrift(reference.labels[labelled], people, subject=label_name, kind="label", noun="Events")

    def checks(self, rows: Rows) -> list[Check]:
        scored, labelled = rows.has_score, rows.has_label
        return [
            self.scores.check(rows.scores[scored], rows.patients[scored]),
            self.labels.check(rows.labels[labelled], rows.patients[labelled].reweighted(rows.weights[labelled])),
        ]


class BinaryTask(Task):
    support_noun = "events or non-events"
    threshold: float

    def __init__(self, spec: Version, score_type: ScoreType) -> None:
        self.spec, self.score_type = spec, score_type
        given = spec.scoring.threshold if score_type != "flag" else None
        self.threshold = DEFAULT_THRESHOLDS[score_type] if given is None else given
        self.metric_names = (*BINARY_METRICS, *(STAY_METRICS if spec.outcome.horizon else ()))

    @staticmethod
    def mistake(spec: Version) -> str | None:
        if (
            any(isinstance(columns, dict) for columns in (spec.outcome.label, spec.scoring.score))
            or spec.outcome.classes
        ):
            return 'names several classes or labels, so set task = "multiclass", "ordinal" or "multilabel"'
        if spec.scoring.recalibration and spec.scoring.score_type in ("points", "flag"):
            return "has a recalibration but no probabilities to apply it to; move its threshold instead"
        return None

    @staticmethod
    def read_labels(spec: Version, table: RawTable) -> Floats:
        return read_outcome(spec, table, str(spec.outcome.label))

    @staticmethod
    def read_scores(spec: Version, table: RawTable, column: Any, style: NumberStyle) -> Floats:
        if column is None:
            return np.full(len(table), np.nan)
        return read_binary_scores(
            table, column, style, spec.scoring.score_type, spec.outcome.positive, spec.outcome.negative
        )

    @staticmethod
    def predict(spec: Version, estimator: Any, inputs: Any) -> tuple[Floats, ScoreType]:
        event = _event_position(spec, getattr(estimator, "classes_", [0, 1]))
        if spec.scoring.score_type != "flag":
            if hasattr(estimator, "predict_proba"):
                return estimator.predict_proba(inputs)[:, event], "probability"
            if hasattr(estimator, "decision_function"):
                return estimator.decision_function(inputs) * (1 if event else -1), "points"
        return np.asarray(estimator.predict(inputs) == estimator.classes_[event], float), "flag"

    @staticmethod
    def from_output(spec: Version, output: Floats) -> Floats:
        if output.shape[1] > 2:
            raise InputError(f"The model returns {output.shape[1]} values a case, where a binary one gives 1 or 2.")
        two_logits = spec.scoring.score_type == "logit" and output.shape[1] == 2
        return checked_probabilities(spec, output[:, 1] - output[:, 0] if two_logits else output[:, -1])

    @staticmethod
    def recalibrate(spec: Version, scores: Floats, correction: Recalibration) -> Floats:
        intercept, slope = correction.of()
        return np.asarray(expit(intercept + slope * logit(scores)))

    @classmethod
    def learn(cls, spec: Version, reference: Rows, score_type: ScoreType | None) -> Task:
        if len(np.unique(reference.labels)) < 2:
            raise InputError(
                f"Every label in the reference is {'an event' if reference.labels[0] else 'a non-event'}. Check "
                'positive, and set blank_label = "negative" if an empty cell means no event.'
            )
        if score_type is None and spec.scoring.score_type == "points" and spec.scoring.threshold is None:
            raise InputError("Scores in points need a threshold: the lowest score that flags a patient.")
        declared = (
            None
            if spec.scoring.score_type == "percent" or spec.scoring.score_type == "logit"
            else spec.scoring.score_type
        )
        kind = score_type or declared or ("flag" if np.isin(reference.scores, [0, 1]).all() else "probability")
        if kind != "probability":
            return FlagTask(spec, kind, reference)
        if spec.scoring.threshold is not None and not 0 < spec.scoring.threshold < 1:
            raise InputError("threshold must be a probability between 0 and 1, such as 0.2.")
        return RiskTask(spec, reference)

    @staticmethod
    def strata(spec: Version, rows: Rows, score_type: ScoreType | None) -> Ints:
        """Flagged; not flagged; and, of those, far below a probability threshold."""
        kind: ScoreType = "points" if "points" in (score_type, spec.scoring.score_type) else "probability"
        threshold = DEFAULT_THRESHOLDS[kind] if spec.scoring.threshold is None else spec.scoring.threshold
        return np.digitize(rows.scores, [threshold / 4, threshold] if kind == "probability" else [threshold])

    @abstractmethod
    def within(self, reference: Rows) -> "BinaryTask": ...

    def outcomes(self, rows: Rows) -> Outcomes:
        return outcomes_of(rows, self.threshold)

    def metrics(self, rows: Rows) -> dict[str, Metric]:
        outcomes = self.outcomes(rows)
        metrics = binary_metrics(outcomes, self.score_type)
        if self.spec.outcome.horizon:
            metrics |= stay_metrics(outcomes, rows.extras[STAY], rows.extras[LEAD]) | self.workload(rows)
        return metrics

    def flaw(self, reference: Rows) -> str | None:
        outcomes = self.outcomes(reference)
        area = binary_metrics(outcomes, "points", ["auroc"])["auroc"]
        if isinstance(area, Estimate) and area.bounds(_PLAINLY)[1] < 0.5:
            return (
                f"In the reference the model did worse than chance (AUROC {area.value:.2f}). Check that positive names "
                "the event that it predicts, and that a higher score means a higher risk."
            )
        if self.score_type != "probability" and len(set(outcomes.flags)) == 1 and outcomes.rarer_class >= MIN_PATIENTS:
            whom = "everybody" if outcomes.flags[0] else "nobody"
            return f"In the reference the model flagged {whom}, so no change could be seen. Check its threshold."
        return None

    def workload(self, rows: Rows) -> dict[str, Metric]:
        if not self.spec.outcome.horizon:
            return {}
        days = rows.time.astype(np.int64) / 86_400e6
        rate = alert_rate(self.outcomes(rows), rows.extras[STAY], days, self.spec.outcome.horizon / DAY)
        return {"alerts_per_100_days": rate}

    def support(self, rows: Rows) -> int:
        return self.outcomes(rows).rarer_class

    def watch_outputs(self, reference: Rows, patients: Patients) -> OutputWatch:
        score = self.spec.scoring.score if isinstance(self.spec.scoring.score, str) else "score"
        return BinaryOutputs(
            self, reference, patients, score, str(self.spec.outcome.label or self.spec.outcome.event_time)
        )


class RiskTask(BinaryTask):
    key_metrics = ("auroc", "oe_ratio", "calibration_slope", "auprc", "recall", "precision")
    harm_metrics = ("calibration_intercept", "calibration_slope", "auroc")

    def __init__(self, spec: Version, reference: Rows, spline: Spline | None = None) -> None:
        super().__init__(spec, "probability")
        self.curve = Curve.fit(self.outcomes(reference), spline)

    def within(self, reference: Rows) -> BinaryTask:
        return RiskTask(self.spec, reference, self.curve.spline)

    def streams(self, rows: Rows) -> dict[str, Cases]:
        return {"": risk_cases(self.outcomes(rows), self.curve.spline)}

    def harms(self, rows: Rows) -> list[Harm]:
        return risk_harms(self.curve, self.outcomes(rows), self.spec.checks.harm.limits())

    def expected(self, rows: Rows) -> dict[str, float]:
        return expected_metrics(self.curve, self.outcomes(rows))

    def _inputs(self, rows: Rows) -> dict[str, Any]:
        """Subgroups are judged on their own."""
        names = [*self.spec.inputs.numbers, *self.spec.inputs.categorical]
        return {name: rows.features[name] for name in names if name not in self.spec.inputs.groupings}

    def input_effects(self, reference: Rows) -> InputEffects | None:
        inputs = self._inputs(reference)
        return InputEffects(self.curve, self.outcomes(reference), inputs) if inputs else None

    def input_sums(self, effects: InputEffects, rows: Rows) -> Floats:
        return effects.sums(self.outcomes(rows), self._inputs(rows))

    def drivers(self, reference: Rows, rows: Rows) -> list[Driver]:
        names = [*self.spec.inputs.numbers, *self.spec.inputs.categorical]
        before, after = ({name: side.features[name] for name in names} for side in (reference, rows))
        return rank_drivers(self.curve, self.outcomes(reference), before, self.outcomes(rows), after)

    def curves(self, rows: Rows) -> Curves:
        outcomes = self.outcomes(rows)
        return Curves(calibration=calibration_points(outcomes), thresholds=threshold_points(outcomes, risks=True))

    def ladder(self) -> "Ladder":
        from monitor.updates.binary import RiskLadder

        return RiskLadder(self)


class FlagTask(BinaryTask):
    key_metrics = ("recall", "specificity", "precision", "f1")
    harm_metrics = ("recall", "specificity")

    def __init__(self, spec: Version, score_type: ScoreType, reference: Rows) -> None:
        super().__init__(spec, score_type)
        self.reference = self.outcomes(reference)

    def within(self, reference: Rows) -> BinaryTask:
        return FlagTask(self.spec, self.score_type, reference)

    def streams(self, rows: Rows) -> dict[str, Cases]:
        return {"": flag_cases(self.outcomes(rows))}

    def harms(self, rows: Rows) -> list[Harm]:
        return flag_harms(self.reference, self.outcomes(rows), self.spec.checks.harm.limits())

    def curves(self, rows: Rows) -> Curves:
        return Curves(
            thresholds=threshold_points(self.outcomes(rows), risks=False) if self.score_type == "points" else []
        )

    def ladder(self) -> "Ladder":
        from monitor.updates.binary import FlagLadder

        return FlagLadder(self)
