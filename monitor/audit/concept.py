"""Carry the concept detectors across windows, and turn what they find into findings."""

from datetime import date, timedelta

import numpy as np

from detectors.concept.cases import ConceptDetector
from detectors.concept.sequential import SequentialTest
from detectors.concept.stream import StreamDetector
from detectors.core.arrays import Array
from detectors.core.finding import Finding, Status
from detectors.core.patients import MIN_PATIENTS
from detectors.performance.harm import Harm
from monitor.audit.budget import FOLLOW_UP_ALPHA, YEARLY_SHARES
from monitor.audit.checkpoint import Checkpoint, KnownChange
from monitor.audit.summary import ReferenceSummary
from monitor.core.periods import Span
from monitor.core.rows import Rows

SEQUENTIAL, ADWIN, POOLED = "sequential", "adwin", "pooled"
# A patient's outcomes are alike for a long time, so only one who has been away this long is a new case.
NEW_CASE_AFTER = timedelta(days=365)
_EPOCH = date(1970, 1, 1)


def new_cases(rows: Rows, seen: list[Array]) -> Rows:
    """Each patient's first row, unless they were seen lately: the sequential tests need independent cases."""
    if rows.patient is None:
        return rows
    patients, first = np.unique(rows.patient, return_index=True)
    return rows[np.sort(first[~np.isin(patients, np.concatenate(seen))] if seen else first)]


def _day(position: float) -> date:
    return _EPOCH + timedelta(days=position)


class ConceptWatch:
    budgeted = (SEQUENTIAL, ADWIN)

    def __init__(self, reference: ReferenceSummary, checkpoint: Checkpoint) -> None:
        self.task, spec = reference.task, reference.spec
        streams = self.task.streams(new_cases(reference.labelled, []))
        self.names = [SEQUENTIAL, *dict.fromkeys([ADWIN, *(name.lower() for name in spec.checks.river_detectors)])]
        self.detectors: dict[tuple[str, str], ConceptDetector] = {}
        for stream, cases in streams.items():
            self.detectors[SEQUENTIAL, stream] = SequentialTest(cases, alpha=YEARLY_SHARES["sequential"] / len(streams))
            for name in dict.fromkeys(["ADWIN", *spec.checks.river_detectors]):
                self.detectors[name.lower(), stream] = StreamDetector(
                    cases, name=name, years=spec.periods.reference.years, peers=len(streams)
                )
        for (name, stream), detector in self.detectors.items():
            if state := checkpoint.detectors.get(f"{name}/{stream}"):
                detector.restore(state)

    def advance(self, checkpoint: Checkpoint, cases: Rows, years: float) -> None:
        streams, days = self.task.streams(cases), cases.time.astype("datetime64[D]").astype(float)
        found: dict[str, list[KnownChange]] = {}
        for (name, stream), detector in self.detectors.items():
            for change in detector.update(streams[stream], days, years)[-1:]:
                meaning = f"{stream}: {change.meaning}" if stream else change.meaning
                known = KnownChange(onset=_day(change.onset), detected=_day(change.detected), meaning=meaning)
                found.setdefault(name, []).append(known)
            checkpoint.detectors[f"{name}/{stream}"] = detector.state()
        for name, changes in found.items():
            meaning = "; ".join(change.meaning for change in changes[:5])
            checkpoint.changes[name] = min(changes, key=lambda c: c.detected).model_copy(update={"meaning": meaning})

    def findings(self, checkpoint: Checkpoint, span: Span, cases: int, moved: list[Harm]) -> list[Finding]:
        """`moved` are the harms that the reference did not have."""
        findings = [self._finding(name, checkpoint.changes.get(name), span, cases, bool(moved)) for name in self.names]
        if risk_adjusted := [harm for harm in moved if harm.p_moved <= FOLLOW_UP_ALPHA]:
            message = f"Worse than the reference and the case mix explain. {risk_adjusted[0].message}"
            return [*findings, Finding("concept", POOLED, "alert", message)]
        return [
            *findings,
            Finding("concept", POOLED, "ok", "The latest rows show no harmful change from the reference."),
        ]

    def _finding(self, name: str, change: KnownChange | None, span: Span, cases: int, harmful: bool) -> Finding:
        fresh = change is not None and change.detected >= span.start
        status: Status = "alert" if change and harmful and name in self.budgeted else "watch" if fresh else "ok"
        if status == "ok" and cases < MIN_PATIENTS:
            reason = f"Fewer than {MIN_PATIENTS} labelled patients are new within the year."
            return Finding("concept", name, "not_evaluable", reason)
        if change is None:
            return Finding("concept", name, "ok", "No change in the link between score and outcome.")
        verdict = "The change is harmful." if harmful else "It has not been shown to make the model materially worse."
        if name not in self.budgeted:
            verdict = "This detector has no bound on false alarms, so it never alerts."
        message = f"Since about {change.onset}: {change.meaning} (detected on {change.detected}). {verdict}"
        details = {"onset": str(change.onset), "detected": str(change.detected)}
        return Finding("concept", name, status, message, details=details)

    def unevaluable(self, reason: str) -> list[Finding]:
        return [Finding("concept", name, "not_evaluable", reason) for name in [*self.names, POOLED]]


def onset(checkpoint: Checkpoint) -> date | None:
    """The sequential test dates a change better, so ADWIN's date counts only for a change that it alone saw."""
    first, second = checkpoint.changes.get(SEQUENTIAL), checkpoint.changes.get(ADWIN)
    if second and (not first or second.onset > first.detected + NEW_CASE_AFTER):
        return second.onset
    return first.onset if first else None
