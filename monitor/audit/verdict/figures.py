"""The figures of a verdict. Each is counted from rows that it names, and all of one table are of the same rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date

import numpy as np
import pandas as pd

from detectors.core.arrays import Bools
from detectors.core.disclosure import enough, is_small
from detectors.core.finding import Subject
from detectors.core.logistic import logit
from detectors.core.segment import EVERYBODY, Segment
from detectors.performance.calibration import fit_intercept
from detectors.performance.degradation import Degradation
from monitor.audit.decide.evaluation import Evaluation
from monitor.audit.decide.summary import WindowSummary
from monitor.audit.evidence.checkpoint import Pooled
from monitor.audit.evidence.pools import LONGEST_POOL, Past
from monitor.audit.reference.fit import tabular_columns
from monitor.audit.reference.plan import Plan
from monitor.config.scoring import Recalibration
from monitor.core.periods import DAY, Span
from monitor.core.record import Cases, Choice, Evidence, Impact, Trial
from monitor.core.rows import FOLLOWED, LIMIT, Rows
from monitor.tasks.counting import count
from monitor.updates.strategy import Fitted, Prediction

# Figures that need the inputs are counted on up to this many rows, and are otherwise left out or estimated.
_MOST_WITH_INPUTS = 50_000
# Of the few inputs that changed most, one is named beyond this many standard errors: 5% over 40 inputs, two-sided.
_CAUSE_Z, _SUSPECTS = 3.2, 3


@dataclass(frozen=True)
class LikelyCause:
    """The patients, by one input, among whom the outcomes are furthest from what is predicted; and the others."""

    who: str
    among: Evidence
    elsewhere: Evidence


@dataclass(frozen=True)
class Figures:
    plan: Plan
    window: WindowSummary
    found: Evaluation
    past: Past

    @property
    def _unbroken(self) -> list[Pooled]:
        """The latest windows that follow one another with no day left out, so that two dates name their rows."""
        held = self.past.held(self.found.checkpoint.pooled)
        gaps = [i for i in range(1, len(held)) if held[i].span.start != held[i - 1].span.end + DAY]
        return held[max(gaps, default=0) :]

    def _span(self, since: date) -> Span:
        """The window, or from an earlier day so far as the rows allow. Stays are counted within their window."""
        window, earliest = self.window, self._unbroken[0].span.start if self._unbroken else date.max
        end = window.span.end if window.mature == window.audited else window.last_outcome
        reach = window.span.start if self.plan.version.outcome.hourly else min(earliest, window.span.start)
        return Span(start=min(max(since, reach), end), end=end)

    def _rows(self, span: Span, segment: Segment) -> Rows:
        rows = self.window.judged.since(span.opens)
        if span.start < self.window.span.start:
            earlier = [each for each in self._unbroken if each.span.start < self.window.span.start]
            rows = self.past.before(earlier, span.start, rows)
        inside = self.plan.among(rows, segment)
        # The rest of the patients could be had by subtraction.
        return rows[:0] if is_small(rows.patients[~inside].count) else rows[inside]

    def _evidence(self, rows: Rows, span: Span, segment: Segment = EVERYBODY, outcome: str | None = None) -> Evidence:
        named = Evidence(segment=str(segment) or None, outcome=outcome, start=span.start, end=span.end)
        if not enough(rows.patients.count):
            return named
        counts, known = count(self.plan.baseline, rows, outcome), self.plan.reference.cases
        figures: dict[str, object] = {"unit": counts.unit, "size": counts.size, "cases": counts.cases}
        figures |= {"observed": counts.observed, "expected": counts.expected}
        figures["reference"] = known.get(Subject("performance", outcome=outcome, segment=segment))
        figures["estimated"] = bool(self.window.sampled or np.ptp(rows.weights) > 0 or rows.weights[0] != 1)
        if self.plan.version.outcome.task == "survival":
            events = rows.patients[(rows.labels == 1)].count
            figures["followed"] = {
                "days": round(float(np.median(rows.extras[FOLLOWED]))),
                "to_horizon": round(float(np.mean(rows.extras[LIMIT] >= self.plan.version.outcome.horizon_days)), 2),
                "events": events if enough(events) else None,
            }
        return Evidence.model_validate(dict(named) | figures)

    def of_window(self, segment: Segment = EVERYBODY) -> Evidence:
        span = self._span(self.window.span.start)
        return self._evidence(self._rows(span, segment), span, segment)

    def of(self, test: Degradation) -> Evidence:
        """Of the rows that showed a degradation: those of the last year or window, if they have enough outcomes."""
        lately, segment = min(self.window.span.start, self.window.span.end + DAY - LONGEST_POOL), test.subject.segment
        for since in dict.fromkeys([max(test.since, lately), test.since]):
            evidence = self._evidence(self._rows(span := self._span(since), segment), span, segment, test.outcome)
            if evidence.observed is not None:
                break
        return evidence

    def _with_inputs(self, evidence: Evidence, segment: Segment) -> Rows | None:
        """The very rows of some evidence, if they are few enough."""
        if (evidence.size or 0) > _MOST_WITH_INPUTS or evidence.unit == "stays" or not self._unbroken:
            return None
        pool, available = self.past.with_features(self._unbroken, evidence.start, 10 * _MOST_WITH_INPUTS)
        rows = pool.rows[self.plan.among(pool.rows, segment)]
        return rows if len(rows) == evidence.size and available == len(pool.rows) else None

    def _exactly(
        self, evidence: Evidence, segment: Segment, trial: Trial
    ) -> tuple[Cases, Choice, Choice | None] | None:
        """A correction as advised, at the old threshold, and flagging as many as now. Its parameters are on record."""
        strategy, parameters = self.plan.strategy, dict(trial.parameters)
        moved = parameters.pop("threshold", None)
        if "model" in parameters or (trial.action != "recalibrate" and "intercept" not in parameters):
            return None
        correction = Recalibration.model_validate(parameters) if parameters else None
        of_inputs = correction and any(
            term.column not in self.plan.version.inputs.groupings for term in correction.terms
        )
        span = Span(start=evidence.start, end=evidence.end)
        if (rows := self._with_inputs(evidence, segment) if of_inputs else self._rows(span, segment)) is None:
            return None
        deployed = strategy.deployed(rows)
        use = (
            replace(deployed, scores=Fitted.correcting(strategy.outputs, correction).score(rows))
            if correction
            else deployed
        )

        def choice(made: Prediction | None) -> Choice | None:
            if made is None or made.threshold is None:
                return None
            cases = count(self.plan.baseline, rows, flagged=made.scores >= made.threshold).cases
            return Choice(threshold=float(f"{made.threshold:.4g}"), **dict(cases)) if cases else None

        same_risk, same_flags = choice(use), choice(strategy.flagging_as_many(rows, deployed, use))
        advised = choice(replace(use, threshold=moved)) if moved else same_risk
        if advised is None or same_risk is None:
            return None
        return Cases(**advised.model_dump(exclude={"threshold"})), same_risk, same_flags if correction else None

    def impact(self, evidence: Evidence, segment: Segment, trial: Trial | None) -> Impact | None:
        """The deployed model on the evidence's rows, beside the reference and any update that is advised."""
        if (now := evidence.cases) is None:
            return None
        scale = 100 if self.plan.version.scoring.score_type == "percent" else 1
        impact = Impact(reference=evidence.reference, deployed=now, advised=now, scale=scale)
        studied = self.found.study.impact if self.found.study else None
        if trial is None or studied is None or evidence.outcome:
            return impact
        impact = impact.model_copy(update={"threshold": trial.parameters.get("threshold")})
        if exact := self._exactly(evidence, segment, trial):
            advised, same_risk, same_flags = exact
            same_threshold = same_risk if same_flags else None
            return impact.model_copy(
                update={"advised": advised, "same_threshold": same_threshold, "same_flags": same_flags}
            )
        if evidence.unit == "stays":  # The study counted rows.
            return impact

        def carried(cases: Cases) -> Cases:
            """A new fit has seen some of these rows, so its change on those that it had not is carried over."""
            events, share = now.events, now.missed_share + cases.missed_share - studied.deployed.missed_share
            missed = round(events * float(np.clip(share, 0, 1)))
            needless = max(now.false_flags + cases.false_flags - studied.deployed.false_flags, 0)
            return cases.model_copy(
                update={"flagged": events - missed + needless, "missed": missed, "false_flags": needless}
            )

        changed = {name: getattr(studied, name) for name in ("advised", "same_threshold", "same_flags")}
        return impact.model_copy(update={name: carried(c) for name, c in changed.items() if c} | {"estimated": True})

    def cause(self, evidence: Evidence) -> LikelyCause | None:
        """By the input whose link with the outcome has changed most, if that is beyond chance."""
        plan, attribution = self.plan, self.plan.reference.attribution
        if attribution is None or evidence.expected is None or not (rows := self._with_inputs(evidence, EVERYBODY)):
            return None
        if not (calibration := plan.baseline.calibration(rows)):
            return None
        drivers = attribution.drivers(calibration[1], tabular_columns(plan.version.inputs, rows))
        risks, span = calibration[0].risks(calibration[1].logits), Span(start=evidence.start, end=evidence.end)
        risks = fit_intercept(logit(risks), rows.labels, rows.weights).fitted  # What all patients share is no cause.

        def excess(part: Bools) -> float:
            """In standard errors."""
            return float(abs((rows.labels - risks)[part].sum()) / np.sqrt((risks * (1 - risks))[part].sum() + 1))

        changed = [driver.feature for driver in drivers[:_SUSPECTS] if abs(driver.z) >= _CAUSE_Z]
        parts = {who: part for name in changed for who, part in _parts(name, rows).items()}
        if not (who := max(parts, key=lambda each: excess(parts[each]), default=None)) or excess(parts[who]) < _CAUSE_Z:
            return None
        among, elsewhere = (self._evidence(rows[side], span) for side in (parts[who], ~parts[who]))
        return LikelyCause(who, among, elsewhere) if among.expected and elsewhere.expected else None


def _parts(name: str, rows: Rows) -> dict[str, Bools]:
    """The patients by an input's levels, or on either side of its rounded median."""
    column = rows.features[name]
    if isinstance(column, pd.Categorical):
        return {f"{name} {level}": column.codes == code for code, level in enumerate(column.categories)}
    middle = float(f"{np.nanmedian(column):.2g}") if np.isfinite(column).any() else 0.0
    sides = {f"{name} over {middle:g}": column > middle, f"{name} of {middle:g} or less": column <= middle}
    return sides | {f"no {name}": np.isnan(column)}


def worst_first(tests: Sequence[Degradation]) -> list[Degradation]:
    """A loss of all ranking leads, then the level, which can be said in counts; and of levels, missed cases."""
    return sorted(tests, key=lambda test: (not test.too_weak, not test.shown, test.aspect != "level", test.value < 0))
