"""Carry the concept detectors across windows, and turn what they find into findings."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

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
from monitor.core.periods import Span
from monitor.core.rows import Rows
from monitor.tasks.protocols import Expectation

SEQUENTIAL, ADWIN, POOLED = "sequential", "adwin", "pooled"
BUDGETED = (SEQUENTIAL, ADWIN)
Starts = dict[str, tuple[dict[str, Any], dict[str, Any]]]
"""For each stream, the states in which the sequential test and a river detector begin."""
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


def starting_states(baseline: Expectation, reference: Rows, years: float) -> Starts:
    streams = baseline.streams(new_cases(reference, []))
    return {
        stream: (SequentialTest(cases).state(), StreamDetector(cases, years=years).state())
        for stream, cases in streams.items()
    }


@dataclass(frozen=True)
class ConceptWatch:
    """The concept detectors of one version. Their state is in the checkpoint."""

    baseline: Expectation
    starts: Starts
    river_detectors: Sequence[str]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*BUDGETED, *(name.lower() for name in self.river_detectors)]))

    def _detectors(self, stream: str) -> dict[str, ConceptDetector]:
        (sequential, blocks), peers = self.starts[stream], len(self.starts)
        return {
            SEQUENTIAL: SequentialTest.resumed(sequential, alpha=YEARLY_SHARES["sequential"] / peers),
            **{
                name.lower(): StreamDetector.resumed(blocks, name=name, peers=peers)
                for name in ["ADWIN", *self.river_detectors]
            },
        }

    def advance(self, checkpoint: Checkpoint, cases: Rows, years: float) -> Checkpoint:
        """The checkpoint after these cases, which span `years`."""
        days = cases.time.astype("datetime64[D]").astype(float)
        states, found = dict(checkpoint.detectors), dict[str, list[KnownChange]]()
        for stream, own in self.baseline.streams(cases).items():
            for name, detector in self._detectors(stream).items():
                if state := states.get(f"{name}/{stream}"):
                    detector.restore(state)
                for change in detector.update(own, days, years)[-1:]:
                    meaning = f"{stream}: {change.meaning}" if stream else change.meaning
                    known = KnownChange(onset=_day(change.onset), detected=_day(change.detected), meaning=meaning)
                    found.setdefault(name, []).append(known)
                states[f"{name}/{stream}"] = detector.state()
        earliest = {
            name: min(changes, key=lambda change: change.detected).model_copy(
                update={"meaning": "; ".join(change.meaning for change in changes[:5])}
            )
            for name, changes in found.items()
        }
        return checkpoint.model_copy(update={"detectors": states, "changes": checkpoint.changes | earliest})

    def findings(self, checkpoint: Checkpoint, span: Span, cases: int, moved: list[Harm]) -> list[Finding]:
        """One finding for each detector. `moved` are the harms that the reference did not have."""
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
        status: Status = "alert" if change and harmful and name in BUDGETED else "watch" if fresh else "ok"
        if status == "ok" and cases < MIN_PATIENTS:
            reason = f"Fewer than {MIN_PATIENTS} labelled patients are new within the year."
            return Finding("concept", name, "not_evaluable", reason)
        if change is None:
            return Finding("concept", name, "ok", "No change in the link between score and outcome.")
        verdict = "The change is harmful." if harmful else "It has not been shown to make the model materially worse."
        if name not in BUDGETED:
            verdict = "This detector has no bound on false alarms, so it never alerts."
        message = f"Since about {change.onset}: {change.meaning} (detected on {change.detected}). {verdict}"
        details = {"onset": str(change.onset), "detected": str(change.detected)}
        return Finding("concept", name, status, message, details=details)

    def unevaluable(self, reason: str) -> list[Finding]:
        return [Finding("concept", name, "not_evaluable", reason) for name in [*self.names, POOLED]]


def onset(checkpoint: Checkpoint) -> date | None:
    """When the latest change began. The sequential test dates it better; ADWIN counts only where it alone saw it."""
    first, second = checkpoint.changes.get(SEQUENTIAL), checkpoint.changes.get(ADWIN)
    if second and (not first or second.onset > first.detected + NEW_CASE_AFTER):
        return second.onset
    return first.onset if first else None
