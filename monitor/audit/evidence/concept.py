"""Carry the concept detectors across windows, and turn what they find into findings."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

import numpy as np
import pandas as pd

from detectors.concept.sequential import SequentialTest
from detectors.concept.stream import StreamDetector
from detectors.concept.variation import Variation, grain_of
from detectors.core.arrays import Array, Floats, month_numbers
from detectors.core.disclosure import FEW, enough
from detectors.core.finding import Finding, Status
from detectors.performance.degradation import Degradation
from detectors.performance.risk_degradation import DISCRIMINATION
from monitor.audit.evidence.budget import YEARLY_SHARES
from monitor.audit.evidence.checkpoint import Checkpoint, KnownChange
from monitor.core.periods import Span
from monitor.core.rows import Rows
from monitor.tasks.protocols import Expectation

SEQUENTIAL, ADWIN, POOLED = "sequential", "adwin", "pooled"
BUDGETED = (SEQUENTIAL, ADWIN)
# A patient's outcomes are alike for a long time, so only one who has been away this long is a new case.
NEW_CASE_AFTER = timedelta(days=365)
_EPOCH = date(1970, 1, 1)


def new_cases(rows: Rows, seen: list[Array]) -> Rows:
    """Each patient's first row, unless they were seen lately: the sequential tests need independent cases."""
    if rows.patient is None:
        return rows
    first = rows.patients.first_rows
    # A year's patients are many more than a window's, so it is the window's that are indexed.
    returning = pd.Index(rows.patient[first]).get_indexer(np.concatenate(seen)) if seen else first[:0]
    return rows[np.delete(first, returning[returning >= 0])]


def _day(position: float) -> date:
    return _EPOCH + timedelta(days=position)


@dataclass(frozen=True)
class Start:
    """One stream in the reference: its variation, and the states in which its detectors begin."""

    variation: Variation
    sequential: dict[str, Any]
    blocks: dict[str, Any]


Starts = dict[str, Start]


def starting_states(baseline: Expectation, reference: Rows, years: float, repeats: float | None) -> Starts:
    """`repeats` is the sign that patients have several rows, if no column names them."""
    every, months, starts = baseline.streams(reference), month_numbers(reference.time), {}
    for stream, cases in baseline.streams(new_cases(reference, [])).items():
        variation = Variation.fit(every[stream], months, reference.patients, grain_of(reference.time, years))
        variation = variation if repeats is None else variation.without_identifiers(repeats)
        sequential = SequentialTest(cases, variation=variation)
        starts[stream] = Start(variation, sequential.state(), StreamDetector(cases, years=years).state())
    return starts


@dataclass(frozen=True)
class ConceptDetectors:
    """The concept detectors of one version. Their state is in the checkpoint."""

    baseline: Expectation
    starts: Starts
    river_detectors: Sequence[str]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*BUDGETED, *(name.lower() for name in self.river_detectors)]))

    def _sequential(self, stream: str, checkpoint: Checkpoint) -> SequentialTest:
        start, alpha = self.starts[stream], YEARLY_SHARES["sequential"] / len(self.starts)
        test = SequentialTest.resumed(start.sequential, alpha=alpha, variation=start.variation)
        if state := checkpoint.detectors.get(f"{SEQUENTIAL}/{stream}"):
            test.restore(state)
        return test

    def band_weights(self, checkpoint: Checkpoint) -> dict[str, Floats]:
        """How rough each stream's months are, going by the reference and by all months since."""
        return {stream: self._sequential(stream, checkpoint).band_weights for stream in self.starts}

    def advance(self, checkpoint: Checkpoint, cases: Rows, years: float) -> Checkpoint:
        """The checkpoint after these cases, which span `years`."""
        days, months = cases.time.astype("datetime64[D]").astype(float), month_numbers(cases.time)
        states, found = dict(checkpoint.detectors), dict[str, list[KnownChange]]()
        for stream, own in self.baseline.streams(cases).items():
            start, test = self.starts[stream], self._sequential(stream, checkpoint)
            changes = {SEQUENTIAL: test.update(own, days, years, months)}
            states[f"{SEQUENTIAL}/{stream}"], spread = test.state(), start.variation.spread(test.band_weights)
            for name in dict.fromkeys(["ADWIN", *self.river_detectors]):
                detector = StreamDetector.resumed(start.blocks, name=name, peers=len(self.starts))
                if state := states.get(key := f"{name.lower()}/{stream}"):
                    detector.restore(state)
                changes[name.lower()] = detector.update(own, days, years, spread)
                states[key] = detector.state()
            for name, change in ((name, each[-1]) for name, each in changes.items() if each):
                meaning = f"{stream}: {change.meaning}" if stream else change.meaning
                known = KnownChange(onset=_day(change.onset), detected=_day(change.detected), meaning=meaning)
                found.setdefault(name, []).append(known)
        earliest = {
            name: min(changes, key=lambda change: change.detected).model_copy(
                update={"meaning": "; ".join(change.meaning for change in changes[:5])}
            )
            for name, changes in found.items()
        }
        return checkpoint.model_copy(update={"detectors": states, "changes": checkpoint.changes | earliest})

    def findings(self, checkpoint: Checkpoint, span: Span, cases: int, moved: list[Degradation]) -> list[Finding]:
        """One finding for each detector. `moved` are the degradations that the reference did not have."""
        findings = [self._finding(name, checkpoint.changes.get(name), span, cases, bool(moved)) for name in self.names]
        if risk_adjusted := [test for test in moved if test.metric != DISCRIMINATION and not test.eased]:
            message = f"Worse than the reference and the case mix explain. {risk_adjusted[0].message}"
            return [*findings, Finding("concept", POOLED, "alert", message)]
        return [
            *findings,
            Finding("concept", POOLED, "ok", "The latest rows show no harmful change from the reference."),
        ]

    def _finding(self, name: str, change: KnownChange | None, span: Span, cases: int, harmful: bool) -> Finding:
        fresh = change is not None and change.detected >= span.start
        status: Status = "alert" if change and harmful and name in BUDGETED else "watch" if fresh else "ok"
        if status == "ok" and not enough(cases):
            reason = f"{FEW.capitalize()} labelled patients are new within the year."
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
