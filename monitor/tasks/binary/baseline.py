"""A binary model's reference: its calibration curve or, without probabilities, its recall and specificity."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import ClassVar, Literal

import numpy as np

from detectors.concept.cases import Cases, flag_cases, risk_cases
from detectors.core.arrays import Floats
from detectors.core.disclosure import enough
from detectors.core.estimate import Estimate, Metric
from detectors.core.outcomes import Outcomes
from detectors.core.spline import Spline
from detectors.performance.calibration import Curve
from detectors.performance.censored import Censored
from detectors.performance.curves import calibration_points, threshold_points
from detectors.performance.degradation import Degradation, HarmLimits
from detectors.performance.flag_degradation import FlagRates, flag_harms
from detectors.performance.metrics import BINARY_METRICS, ScoreType, binary_metrics
from detectors.performance.risk_degradation import DISCRIMINATION, Discrimination, risk_harms
from detectors.performance.stays import STAY_METRICS, alert_rate, stay_metrics
from detectors.performance.stratified import FORMULAS, StratifiedSample
from monitor.core.periods import DAY
from monitor.core.record import Curves
from monitor.core.rows import FOLLOW_UP_WEIGHT, LEAD, OFFSET, PROXY, SILENT, STAY, STRATUM, TREATED, Rows
from monitor.tasks.protocols import Baseline, Breakdown, Caveats, Series, Traits

# The tail at which a reference is held to be worse than chance.
_PLAINLY = 1e-4
# Rounded scores tie at the cut. A model that misplaces 1 case in 20 places this many rightly under 1% of the time.
_PERFECT, _TOO_MANY_FOR_LUCK = 0.9999, 100


def outcomes_of(rows: Rows, threshold: float, scores: Floats | None = None) -> Outcomes:
    return Outcomes(rows.labels, rows.scores if scores is None else scores, threshold, rows.patients, rows.weights)


def whole_stays(labelled: Rows, scored: Rows) -> Rows:
    """The labelled rows, and those near a stay's end. Without these, short stays would count only with the event."""
    if len(scored) == len(labelled) or not len(labelled):
        return labelled
    kept = scored.time <= labelled.time.max()
    for key in {TREATED, SILENT} & scored.extras.keys():
        kept &= scored.extras[key] == 0
    rows = scored[kept]
    return replace(rows, labels=np.isfinite(rows.extras[LEAD]).astype(float))


def censored_of(rows: Rows, threshold: float) -> Censored | None:
    """The rows as the tests take them, if censoring bears on them."""
    if OFFSET not in rows.extras or not rows.extras[OFFSET].any():
        return None
    plain = replace(outcomes_of(rows, threshold), weights=rows.weights / rows.extras[FOLLOW_UP_WEIGHT])
    return Censored(plain, rows.extras[OFFSET])


def _curve_of(rows: Rows, threshold: float, spline: Spline | None = None) -> Curve:
    censored = censored_of(rows, threshold)
    return censored.curve(spline) if censored else Curve.fit(outcomes_of(rows, threshold), spline)


@dataclass(frozen=True)
class BinaryBaseline(Baseline):
    score_type: ScoreType
    threshold: float
    horizon: timedelta | None
    """Set if scores are repeated over a stay."""
    key_metrics: ClassVar[tuple[str, ...]]

    @property
    @abstractmethod
    def tested(self) -> tuple[str, ...]: ...

    @property
    def traits(self) -> Traits:
        names = (*BINARY_METRICS, *(STAY_METRICS if self.horizon else ()))
        return Traits(
            names, [(name, None) for name in self.tested], self.key_metrics, "events or non-events", self.threshold
        )

    def outcomes(self, rows: Rows) -> Outcomes:
        return outcomes_of(rows, self.threshold)

    def sample(self, reviewed: Rows) -> StratifiedSample:
        return StratifiedSample.of(self.outcomes(reviewed), reviewed.extras[STRATUM])

    def _of_reviews(self, rows: Rows, scored: Rows) -> dict[str, Metric]:
        """The figures that the strata's known sizes sharpen; the flag rate, of all rows; and the proxy's own."""
        metrics = binary_metrics(self.outcomes(scored.as_non_events()), self.score_type, ["flag_rate"])
        if len(rows) and (rows.weights != 1).any():
            sample = self.sample(rows)
            metrics |= {name: sample.metric(name) for name in FORMULAS}
        if PROXY in rows.extras and enough(self.support(known := rows[np.isfinite(rows.extras[PROXY])])):
            proxy = StratifiedSample.of(outcomes_of(known, 0.5, known.extras[PROXY]), known.extras[STRATUM])
            metrics |= {"proxy_sensitivity": proxy.metric("recall"), "proxy_specificity": proxy.metric("specificity")}
        return metrics

    def metrics(self, rows: Rows, scored: Rows | None = None) -> dict[str, Metric]:
        metrics = binary_metrics(self.outcomes(rows), self.score_type)
        if scored is not None and STRATUM in rows.extras:
            metrics |= self._of_reviews(rows, scored)
        return metrics | (self.stay_metrics(rows, rows if scored is None else scored) if self.horizon else {})

    def stay_metrics(self, rows: Rows, scored: Rows) -> dict[str, Metric]:
        assert self.horizon
        days, stays = scored.time.astype(np.int64) / 86_400e6, whole_stays(rows, scored)
        hours = (stays.time - stays.time[:1]) / np.timedelta64(1, "h")
        burden = alert_rate(self.outcomes(scored), scored.extras[STAY], days, self.horizon / DAY)
        metrics = stay_metrics(self.outcomes(stays), stays.extras[STAY], hours, stays.extras[LEAD])
        return metrics | {"alerts_per_100_days": burden}

    def support(self, rows: Rows) -> int:
        return self.outcomes(rows).rarer_class

    def breakdown(self, rows: Rows, apart: Sequence[float] = ()) -> Breakdown:
        outcomes, risks = self.outcomes(rows), self.score_type == "probability"
        return Breakdown(
            curves=Curves(
                calibration=calibration_points(outcomes, apart) if risks else [],
                thresholds=threshold_points(outcomes, apart, risks=risks) if self.score_type != "flag" else [],
            )
        )

    def series(self, rows: Rows) -> list[Series]:
        scores = Series("score", rows.scores, "Flagged" if self.score_type == "flag" else None)
        return [scores, Series("label", rows.labels, "Events")]

    def caveats(self, reference: Rows) -> Caveats:
        outcomes = self.outcomes(reference)
        auroc = binary_metrics(outcomes, "points", ["auroc"])["auroc"]
        if isinstance(auroc, Estimate) and auroc.bounds(_PLAINLY)[1] < 0.5:
            return Caveats(
                f"In the reference the model did worse than chance (AUROC {auroc.value:.2f}). Check that positive "
                "names the event that it predicts, and that a higher score means a higher risk."
            )
        if isinstance(auroc, Estimate) and auroc.value >= _PERFECT and outcomes.rarer_class >= _TOO_MANY_FOR_LUCK:
            return Caveats(
                "In the reference the score separates the outcomes perfectly. Check that the label is not the model's "
                "own prediction, that the outcome is not among its inputs, and that it was not fitted on these rows."
            )
        # Risks that are about right may all lie on one side of a threshold. A rare outcome's seldom reach the default.
        rate, risk = (np.average(side, weights=outcomes.weights) for side in (outcomes.labels, outcomes.scores))
        about_right = risk / 2 < rate < 2 * risk and (rate >= self.threshold) == outcomes.flags[0]
        unset = self.threshold == 0.5 and not outcomes.flags[0]
        plausible = self.score_type == "probability" and np.ptp(outcomes.scores) > 0 and (about_right or unset)
        if len(set(outcomes.flags)) == 1 and enough(outcomes.rarer_class) and not plausible:
            return Caveats(
                f"In the reference the model flagged {'everybody' if outcomes.flags[0] else 'nobody'}. Check its "
                "threshold and, for a model file, the units and the order of its inputs."
            )
        return Caveats()


@dataclass(frozen=True)
class RiskBaseline(BinaryBaseline):
    curve: Curve
    discrimination: Discrimination | None = None
    """Set where the model as a whole is judged: raw AUROC, recall and precision are then watched too."""
    kind: Literal["risk"] = "risk"
    key_metrics: ClassVar[tuple[str, ...]] = ("auroc", "oe_ratio", "calibration_slope", "auprc", "recall", "precision")

    @property
    def tested(self) -> tuple[str, ...]:
        whole = (DISCRIMINATION, "recall", "precision") if self.discrimination else ()
        return "calibration_intercept", "calibration_slope", "auroc", *whole

    def within(self, reference: Rows) -> "RiskBaseline":
        return replace(self, curve=_curve_of(reference, self.threshold, self.curve.spline), discrimination=None)

    def streams(self, rows: Rows) -> dict[str, Cases]:
        censored, spline = censored_of(rows, self.threshold), self.curve.spline
        return {"": censored.cases(spline) if censored else risk_cases(self.outcomes(rows), spline)}

    def degradations(self, rows: Rows, limits: HarmLimits) -> list[Degradation]:
        degradations = risk_harms(self.curve, self.outcomes(rows), limits, self.discrimination)
        if (censored := censored_of(rows, self.threshold)) is None:
            return degradations
        # Raw AUROC, recall and precision take the number of events as given, so the weights suffice for them.
        whole = [test for test in degradations if test.metric == DISCRIMINATION or test.aspect == "flags"]
        return [*censored.degradations(self.curve, limits), *whole]

    def calibration(self, rows: Rows) -> tuple[Curve, Outcomes] | None:
        return self.curve, self.outcomes(rows)

    def slope(self, rows: Rows) -> Metric:
        return binary_metrics(self.outcomes(rows), only=["calibration_slope"])["calibration_slope"]


@dataclass(frozen=True)
class FlagBaseline(BinaryBaseline):
    rates: FlagRates
    kind: Literal["flag"] = "flag"
    key_metrics = ("recall", "specificity", "precision", "f1")

    @property
    def tested(self) -> tuple[str, ...]:
        return "recall", "specificity"

    def within(self, reference: Rows) -> "FlagBaseline":
        return replace(self, rates=FlagRates.of(self.outcomes(reference)))

    def streams(self, rows: Rows) -> dict[str, Cases]:
        return {"": flag_cases(self.outcomes(rows))}

    def degradations(self, rows: Rows, limits: HarmLimits) -> list[Degradation]:
        return flag_harms(self.rates, self.outcomes(rows), limits)

    def caveats(self, reference: Rows) -> Caveats:
        if (caveats := super().caveats(reference)).invalid:
            return caveats
        outcomes = self.outcomes(reference)
        # Degradation is a change, so a model that never worked may show none.
        recall, specificity = binary_metrics(outcomes, "flag", self.tested).values()
        if (
            isinstance(recall, Estimate)
            and isinstance(specificity, Estimate)
            and recall.interval[0] + specificity.value <= 1
        ):
            return Caveats(warning="In the reference, though, its flags were not clearly better than chance.")
        return Caveats()


def fit_binary(
    reference: Rows, score_type: ScoreType, threshold: float, horizon: timedelta | None = None, *, whole: bool = True
) -> RiskBaseline | FlagBaseline:
    outcomes = outcomes_of(reference, threshold)
    if score_type == "probability":
        curve = _curve_of(reference, threshold)
        raw = Discrimination.of(outcomes, curve.risks(outcomes.logits)) if whole and outcomes.rarer_class else None
        return RiskBaseline(score_type, threshold, horizon, curve, raw)
    return FlagBaseline(score_type, threshold, horizon, FlagRates.of(outcomes))
