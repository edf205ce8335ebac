"""Updates for binary models: chosen by log loss with probabilities, and by F1 without."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from detectors.core.arrays import Floats
from detectors.core.estimate import Estimate, Metric
from detectors.core.logistic import RISK_FLOOR, logit
from detectors.core.outcomes import Outcomes
from detectors.paired.difference import Difference, delong, net_benefits, paired_mean
from detectors.paired.mcnemar import McNemar, mcnemar
from detectors.performance.calibration import fit_intercept, fit_slope
from detectors.performance.degradation import Degradation
from detectors.performance.input_effects import INPUT_EFFECTS
from detectors.performance.metrics import FLAG_METRICS, binary_metrics, log_losses
from detectors.performance.power import standard_errors_needed
from detectors.performance.thresholds import NEGLIGIBLE, Sweep
from monitor.config.checks import Limit
from monitor.config.scoring import Recalibration
from monitor.core.rows import Rows
from monitor.core.words import metric_name
from monitor.prepare.protocols import Outputs
from monitor.prepare.scoring.correction import own_scores
from monitor.tasks.binary.baseline import BinaryBaseline, outcomes_of
from monitor.updates.levels import Link
from monitor.updates.revision import fit_revision
from monitor.updates.strategy import (
    SIGNIFICANT,
    Candidate,
    Complexity,
    Declined,
    Fitted,
    Gate,
    Learner,
    LossStrategy,
    Prediction,
    corrections,
)

THRESHOLD = "threshold"
_SET_BY_THRESHOLD = (*FLAG_METRICS, "flag_rate")
# A complexity level must gain this much F1 over the one below it, and about two events' worth against chance.
_F1_PER_LEVEL = 0.005
# Of a fall in recall or specificity, an update must win back this share, and give up no more than this of the other.
_WINS_BACK, _GIVES_UP = 0.25, 0.15


def _outcomes(rows: Rows, prediction: Prediction) -> Outcomes:
    return outcomes_of(rows, prediction.threshold or 0.0, prediction.scores)


def binary_discordance(baseline: Outcomes, candidate: Outcomes) -> dict[str, McNemar]:
    first, second = baseline.flags == baseline.events, candidate.flags == candidate.events
    return {
        name: mcnemar(first[among], second[among], baseline.patients[among], baseline.weights[among])
        for name, among in (("recall", baseline.events), ("specificity", ~baseline.events))
    }


class BinaryStrategy(LossStrategy):
    def __init__(
        self, baseline: BinaryBaseline, outputs: Outputs, limits: Mapping[str, Limit], risk_threshold: float
    ) -> None:
        """`risk_threshold` is for a shadow that gives probabilities, where the deployed model gives only flags."""
        self.baseline, self.outputs, self.risk_threshold = baseline, outputs, risk_threshold
        self.limits = {name: (limit.min, limit.max) for name, limit in limits.items() if name in _SET_BY_THRESHOLD}

    def deployed(self, rows: Rows, scores: Floats | None = None) -> Prediction:
        if scores is not None and np.isin(scores, [0, 1]).all():
            return Prediction(scores, 0.5, "flag")
        if scores is not None and self.baseline.score_type == "flag":
            return Prediction(scores, self.risk_threshold, "probability")
        return Prediction(rows.scores if scores is None else scores, self.baseline.threshold, self.baseline.score_type)

    def discordance(self, rows: Rows, baseline: Prediction, candidate: Prediction) -> dict[str, McNemar]:
        return binary_discordance(_outcomes(rows, baseline), _outcomes(rows, candidate))

    def differences(self, rows: Rows, baseline: Prediction, candidate: Prediction) -> dict[str, Difference]:
        first, second = _outcomes(rows, baseline), _outcomes(rows, candidate)
        kinds, differences = {baseline.score_type, candidate.score_type}, {}
        for name, among in (("recall", first.events), ("specificity", ~first.events)):
            if among.any():
                old, new = ((side.flags == side.events)[among].astype(float) for side in (first, second))
                differences[name] = paired_mean(old, new, rows.weights[among], rows.patients[among])
        if "flag" not in kinds and first.rarer_class > 1:
            differences["auroc"] = delong(first, second)
        per_row: dict[str, list[Floats]] = {}
        if kinds == {"probability"}:
            per_row["log_loss"] = [self.losses(rows, side) for side in (baseline, candidate)]
            per_row["brier"] = [(side.labels - side.scores) ** 2 for side in (first, second)]
        if baseline.score_type == "probability":
            per_row["net_benefit"] = [
                net_benefits(side.labels, side.flags, first.threshold) for side in (first, second)
            ]
        for name, (before, after) in per_row.items():
            differences[name] = paired_mean(before, after, rows.weights, rows.patients)
        return differences

    def metrics(self, rows: Rows, prediction: Prediction) -> dict[str, Metric]:
        return binary_metrics(
            _outcomes(rows, prediction), prediction.score_type, ("auroc", *_SET_BY_THRESHOLD, "event_rate")
        )

    def flagging_as_many(self, rows: Rows, baseline: Prediction, candidate: Prediction) -> Prediction | None:
        flagged = float(rows.weights @ _outcomes(rows, baseline).flags)
        if candidate.score_type == "flag" or not flagged:
            return None
        return replace(candidate, threshold=Sweep(_outcomes(rows, candidate)).flagging(flagged))

    def losses(self, rows: Rows, prediction: Prediction) -> Floats:
        return log_losses(rows.labels, prediction.scores, RISK_FLOOR)

    def targets(self, rows: Rows) -> Any:
        return rows.labels.astype(int)

    def learners(self, sparse: bool, width: int) -> list[Learner]:
        from monitor.updates.learners import classifiers  # scikit-learn is slow to import.

        return classifiers(sparse=sparse, width=width, probabilities=not self.own_thresholds, interactions=True)

    def scores_of(self, estimator: Any, inputs: Any) -> Floats:
        if not self.own_thresholds and not hasattr(estimator, "predict_proba"):
            raise Declined("it gives no probabilities")
        return self.outputs.from_estimator(estimator, inputs)[0]

    def _threshold_within_limits(self, rows: Rows, scores: Floats) -> Prediction:
        threshold = Sweep(outcomes_of(rows, self.baseline.threshold, scores)).nearest_within(self.limits)
        if threshold is None:
            raise Declined("no threshold meets all of the limits")
        return Prediction(scores, threshold, self.baseline.score_type)

    def _meets_limits(self, rows: Rows, prediction: Prediction) -> Gate:
        metrics = self.metrics(rows, prediction)
        for name, (low, high) in self.limits.items():
            estimate = metrics[name]
            if not isinstance(estimate, Estimate):
                return Gate(False, f"its {name} cannot be estimated on the latest rows")
            lower, upper = estimate.interval
            if upper < (low or 0) or lower > (1 if high is None else high):
                return Gate(False, f"its {name} still breaks the limit on the latest rows")
        return Gate(True)


def _new_threshold(degradations: Sequence[Degradation]) -> Candidate:
    only_limits = bool(degradations) and all(
        test.expected is None and test.metric in _SET_BY_THRESHOLD for test in degradations
    )
    same_scores = Fitted(lambda rows: rows.scores)
    return Candidate(THRESHOLD, Complexity.INTERCEPT, "A new threshold", lambda _: same_scores, for_limits=only_limits)


def _corrected(outputs: Outputs, complexity: Complexity, rows: Rows) -> Fitted:
    fit = (fit_intercept if complexity == Complexity.INTERCEPT else fit_slope)(
        logit(own_scores(rows)), rows.labels, rows.weights
    )
    intercept, slope = round(float(fit.mean[0]), 6), round(1 + float(fit.mean[1:].sum()), 6)
    if not fit.converged or slope <= 0:
        raise Declined("the scores no longer rise with the risk" if fit.converged else "the fit did not converge")
    return Fitted.correcting(outputs, Recalibration(intercept=intercept, slope=slope))


class RiskStrategy(BinaryStrategy):
    criterion = "log loss"

    def recalibrations(self, degradations: Sequence[Degradation]) -> list[Candidate]:
        threshold = _new_threshold(degradations)
        return [
            *corrections(lambda complexity: partial(_corrected, self.outputs, complexity)),
            *([threshold] if threshold.for_limits else []),
        ]

    def link(self, rows: Rows) -> Link:
        return Link()

    def revisions(self, inputs: Sequence[str]) -> list[Candidate]:
        def fit(rows: Rows) -> Fitted:
            return Fitted.correcting(self.outputs, fit_revision(rows, inputs))

        description = "A revision on top of the score"
        return [Candidate("refit_revision", Complexity.REFIT, description, fit, threadsafe=True)] if inputs else []

    def fixes(
        self, degradations: Sequence[Degradation], rows: Rows, candidate: Candidate, prediction: Prediction
    ) -> Gate:
        if (
            not (gate := super().fixes(degradations, rows, candidate, prediction)).passed
            or candidate.for_limits
            or not degradations
        ):
            return gate
        if any(test.aspect in ("level", "slope") or test.metric == INPUT_EFFECTS for test in degradations):
            return gate
        # What is left is degradation in ranking or at the threshold, which a lower loss alone does not fix.
        deployed = self.deployed(rows)
        before, after = self.metrics(rows, deployed), self.metrics(rows, prediction)
        matched = self.metrics(rows, self.flagging_as_many(rows, deployed, prediction) or prediction)
        for name in ("auroc" if test.aspect == "ranking" else test.metric for test in degradations):
            old, new = before.get(name), (after if name in self.limits else matched).get(name)
            if not (isinstance(old, Estimate) and isinstance(new, Estimate)) or new.value > old.value:
                return gate
        return Gate(False, f"it does not raise the {metric_name(name)}, which is what has degraded")

    def operate(self, rows: Rows, candidate: Candidate, scores: Floats) -> Prediction:
        if candidate.name == THRESHOLD:
            return self._threshold_within_limits(rows, scores)
        return Prediction(scores, self.baseline.threshold, "probability")

    def gate(self, rows: Rows, candidate: Candidate, prediction: Prediction) -> Gate:
        if candidate.name == THRESHOLD:
            return self._meets_limits(rows, prediction)
        deployed = self.deployed(rows)
        gate = super().gate(rows, candidate, prediction)
        if not gate.passed or candidate.complexity < Complexity.REFIT:
            return gate
        # Recall alone rewards flagging everyone, so the candidate may flag only as many as the deployed model.
        recall = self.discordance(rows, deployed, self.flagging_as_many(rows, deployed, prediction) or deployed)[
            "recall"
        ]
        if recall.gain < 0 and recall.p < SIGNIFICANT:
            return Gate(False, f"it finds fewer events for the same number of flags (McNemar p = {recall.p:.2g})")
        return gate


class FlagStrategy(BinaryStrategy):
    criterion = "1 - F1"
    own_thresholds = True

    def recalibrations(self, degradations: Sequence[Degradation]) -> list[Candidate]:
        return [_new_threshold(degradations)] if self.baseline.score_type == "points" else []

    def operate(self, rows: Rows, candidate: Candidate, scores: Floats) -> Prediction:
        if candidate.for_limits:
            return self._threshold_within_limits(rows, scores)
        deployed = None if candidate.name == THRESHOLD else self.baseline.outcomes(rows)
        return Prediction(scores, Sweep(outcomes_of(rows, 0.0, scores)).best_f1(deployed), "points")

    def loss(self, rows: Rows, prediction: Prediction) -> float:
        outcomes = _outcomes(rows, prediction)
        hits, weights = outcomes.labels * outcomes.flags, outcomes.weights
        return 1 - 2 * float(weights @ hits) / max(float(weights @ (outcomes.labels + outcomes.flags)), 1e-12)

    def lead(self, rows: Rows, baseline: Prediction, candidate: Prediction) -> Difference | None:
        return None

    def fixes(
        self, degradations: Sequence[Degradation], rows: Rows, candidate: Candidate, prediction: Prediction
    ) -> Gate:
        """It must win back a good part of what was lost, and not by giving up the other kind of error."""
        before, after = (self.metrics(rows, predicted) for predicted in (self.deployed(rows), prediction))
        lost = {test.metric: test.expected - test.value for test in degradations if test.expected is not None}
        for name in ("recall", "specificity") if lost else ():
            if isinstance(old := before[name], Estimate) and isinstance(new := after[name], Estimate):
                if name in lost and new.value - old.value < _WINS_BACK * lost[name]:
                    return Gate(False, f"it wins back little of the {name} that was lost")
                if name not in lost and old.value - new.value > _GIVES_UP:
                    return Gate(False, f"its {name} would fall from {old.value:.2f} to {new.value:.2f}")
        return Gate(True)

    def penalty(self, rows: Rows) -> float:
        return _F1_PER_LEVEL + 1 / max(self.baseline.support(rows), 1)

    def gate(self, rows: Rows, candidate: Candidate, prediction: Prediction) -> Gate:
        better = self.loss(rows, prediction) < self.loss(rows, self.deployed(rows))
        if candidate.name == THRESHOLD:
            if self.limits:
                return self._meets_limits(rows, prediction)
            return Gate(better, "its F1 was no higher on the latest rows")
        tests = self.discordance(rows, self.deployed(rows), prediction)
        for name, test in tests.items():
            if test.gain < (-NEGLIGIBLE if better else 0) and test.p < SIGNIFICANT:
                return Gate(False, f"its {name} is significantly lower (McNemar p = {test.p:.2g})")
        gains = {name: test for name, test in tests.items() if test.candidate_only > test.baseline_only}
        if any(test.gain > 0 and test.p < SIGNIFICANT for test in tests.values()):
            return Gate(True)
        if not gains or not better:
            return Gate(False, "it did no better on the latest rows")
        name = min(gains, key=lambda name: gains[name].p)
        wins, losses = gains[name].candidate_only, gains[name].baseline_only
        growth = standard_errors_needed(SIGNIFICANT) ** 2 * (wins + losses) / (wins - losses) ** 2
        needed = max(math.ceil(len(rows) * (growth - 1)), len(rows) // 2)
        why = f"its gain in {name} is not yet significant (McNemar p = {gains[name].p:.2g})"
        return Gate(False, why, needed)
