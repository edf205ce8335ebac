"""Carry the change-point model and river's detectors across windows, and turn what they find into findings."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import cached_property
from typing import Any

import numpy as np

from detectors.concept.cases import Cases
from detectors.concept.change_point import MEMORY, THRESHOLD, WEIGHTS, ChangeModel, Evidence, in_doubt
from detectors.concept.dependence import named_repeats
from detectors.concept.monthly import Scores, Statistics, contrasts, months_of
from detectors.concept.stream import StreamDetector
from detectors.core.arrays import Floats, Ints
from detectors.core.finding import Finding, Status
from detectors.core.segment import Segment
from detectors.performance.degradation import Degradation
from detectors.performance.risk_degradation import DISCRIMINATION
from monitor.audit.evidence.checkpoint import Checkpoint, KnownChange
from monitor.core.periods import Span
from monitor.core.record import Table
from monitor.core.rows import Rows
from monitor.tasks.protocols import Expectation

SEQUENTIAL, ADWIN, POOLED = "sequential", "adwin", "pooled"
BUDGETED = (SEQUENTIAL, ADWIN)
_EPOCH, _YEAR = date(1970, 1, 1), timedelta(days=365)


def day_of(position: float) -> date:
    return _EPOCH + timedelta(days=position)


def day_number(day: date) -> int:
    return (day - _EPOCH).days


def days_of(rows: Rows) -> Ints:
    return rows.time.astype("datetime64[D]").astype(np.int64)


def _grain(days: Ints, years: float) -> float:
    """The months that one date stands for: more than one where dates were rounded to the quarter or the year."""
    distinct = np.unique(days)
    return max(1.0, 12 * years / len(distinct)) if len(np.unique(months_of(distinct))) == len(distinct) else 1.0


def _one_a_patient(cases: Cases, rows: Rows) -> Cases:
    """river's detectors sum blocks of cases, and a stored block must not be of a few patients."""
    first = rows.patients.first_rows
    return replace(cases, response=cases.response[first], design=cases.design[first], offset=cases.offset[first])


@dataclass(frozen=True)
class Start:
    """One stream in the reference."""

    coefficients: Floats
    model: ChangeModel
    design_effect: float
    """Of a month's rows."""
    groups: Table[Segment, Statistics] | None
    """Each group's contrast with the other patients. None if groups are not judged by this stream."""
    blocks: dict[str, Any]
    """The state in which river's detectors begin."""

    @classmethod
    def fit(cls, cases: Cases, reference: Rows, years: float, groups: Mapping[Segment, Ints] | None) -> "Start":
        days, patients, coefficients = days_of(reference), reference.patients, cases.fit().mean
        scores, (effect, returning) = Scores.of(cases, coefficients), named_repeats(cases, days, patients)
        level, slope = replace(cases, design=cases.design[:, :2]).fit().mean * cases.calibrated
        model = ChangeModel(
            Statistics.of(scores, days, patients, effect).latest(MEMORY + 12),
            cases.steps,
            (float(level), float(slope)),
            cases.worse,
            grain=_grain(days, years),
            returning=returning,
        )
        each = contrasts(scores, days, patients, (groups or {}).values(), effect)
        of_groups = {group: runs.latest(MEMORY) for group, runs in zip(groups or (), each, strict=True)}
        blocks = StreamDetector(_one_a_patient(cases, reference), years=years).state()
        return cls(coefficients, model, effect, None if groups is None else of_groups, blocks)

    @cached_property
    def _models(self) -> dict[Segment | None, ChangeModel]:
        """Each is kept, with what it has worked out from its reference. None is any group that the reference lacks."""
        references: dict[Segment | None, Statistics] = {None: Statistics.none()}
        references.update((self.groups or {}).items())
        return {group: replace(self.model, reference=runs, contrast=True) for group, runs in references.items()}

    def of_group(self, group: Segment) -> ChangeModel:
        return self._models.get(group) or self._models[None]


Starts = dict[str, Start]


@dataclass(frozen=True)
class ConceptDetectors:
    """The concept detectors of one version. Their state is in the checkpoint."""

    baseline: Expectation
    starts: Starts
    river_detectors: Sequence[str]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*BUDGETED, *(name.lower() for name in self.river_detectors)]))

    def _weigh(
        self, stream: str, cases: Cases, later: Statistics, new: Statistics, earlier: Sequence[KnownChange]
    ) -> tuple[list[KnownChange], list[tuple[float, Evidence]]]:
        """The changes that new statistics show, at each month's end and at their own; and the evidence that is left."""
        model, found, doubt = self.starts[stream].model, list[KnownChange](), list[tuple[float, Evidence]]()
        for end in np.flatnonzero(np.diff(months_of(new.first), append=-1)) + 1:
            so_far, doubt = later.then(new[:end]).latest(MEMORY), []
            for k, weight in enumerate(np.array(WEIGHTS) / len(self.starts)):
                known = (c for c in (*earlier, *found) if c.stream == stream and c.coefficient in (k, None))
                evidence = model.evidence(so_far, k, [(day_number(c.onset), day_number(c.detected)) for c in known])
                if weight * evidence.change < THRESHOLD:
                    doubt.append((weight, evidence))
                    continue
                began, now = day_of(evidence.onset), day_of(int(so_far.last[-1]))
                meaning = cases.meanings[2 * k + (not evidence.rose)]
                found.append(
                    KnownChange(
                        onset=began, detected=now, meaning=meaning, stream=stream, coefficient=k, rose=evidence.rose
                    )
                )
        return found, doubt

    def follow_months(self, checkpoint: Checkpoint, rows: Rows, streams: Mapping[str, Cases]) -> Checkpoint:
        """The checkpoint with these rows in the change-point model."""
        statistics, days = dict(checkpoint.statistics), days_of(rows)
        found, doubt = list[KnownChange](), list[tuple[float, Evidence]]()
        for stream, cases in streams.items():
            start, later = self.starts[stream], statistics.get(stream, Statistics.none())
            new = Statistics.of(Scores.of(cases, start.coefficients), days, rows.patients, start.design_effect)
            changes, left = self._weigh(stream, cases, later, new, checkpoint.change_points)
            statistics[stream], found, doubt = later.then(new).latest(MEMORY), found + changes, doubt + left
        # Of changes that began before the months that are kept, the latest stands for all.
        every = sorted([*checkpoint.change_points, *found], key=lambda change: change.detected)
        kept = day_of(int(min((runs.first[0] for runs in statistics.values() if len(runs)), default=0)))
        last = {(change.stream, change.coefficient): change for change in every if change.onset <= kept}
        every = [change for change in every if change.onset > kept or change in last.values()]
        update = {"statistics": statistics, "change_points": every, "in_doubt": in_doubt(doubt)}
        return checkpoint.model_copy(update=update | {"changes": checkpoint.changes | _latest({SEQUENTIAL: found})})

    def advance(self, checkpoint: Checkpoint, rows: Rows, years: float) -> Checkpoint:
        """The checkpoint after these rows, which span `years`."""
        streams, days = self.baseline.streams(rows), days_of(rows)[rows.patients.first_rows].astype(float)
        checkpoint = self.follow_months(checkpoint, rows, streams)
        states, found = dict(checkpoint.detectors), dict[str, list[KnownChange]]()
        for stream, cases in streams.items():
            start = self.starts[stream]
            (carried, lasts), spread = start.model.returning, start.model.spread
            # A patient may be in many windows, whose blocks river takes for independent.
            effect = start.design_effect * (1 + 2 * carried * sum(lasts**lag for lag in range(1, 7)))
            for name in dict.fromkeys(["ADWIN", *self.river_detectors]):
                detector = StreamDetector.resumed(start.blocks, name=name, peers=len(self.starts))
                if state := states.get(key := f"{name.lower()}/{stream}"):
                    detector.restore(state)
                for change in detector.update(_one_a_patient(cases, rows), days, years, spread, effect)[-1:]:
                    k, fell = divmod(cases.meanings.index(change.meaning), 2)
                    began, now = day_of(change.onset), day_of(change.detected)
                    known = KnownChange(
                        onset=began, detected=now, meaning=change.meaning, stream=stream, coefficient=k, rose=not fell
                    )
                    found.setdefault(name.lower(), []).append(known)
                states[key] = detector.state()
        return checkpoint.model_copy(update={"detectors": states, "changes": checkpoint.changes | _latest(found)})

    def scores_for_groups(self, expectation: Expectation, rows: Rows) -> dict[str, Scores]:
        """Of the streams by which groups are judged."""
        streams = ((stream, self.starts[stream], cases) for stream, cases in expectation.streams(rows).items())
        return {
            name: Scores.of(cases, start.coefficients) for name, start, cases in streams if start.groups is not None
        }

    def of_groups(
        self, scores: Mapping[str, Scores], rows: Rows, groups: Mapping[Segment, Ints]
    ) -> Iterator[tuple[Segment, str, int, Evidence]]:
        """For each group, stream and coefficient, the evidence that its contrast with the others has changed."""
        for stream, terms in scores.items() if groups else ():
            start = self.starts[stream]
            each = contrasts(terms, days_of(rows), rows.patients, groups.values(), start.design_effect)
            for group, later in zip(groups, each, strict=True):
                yield from ((group, stream, k, start.of_group(group).evidence(later, k)) for k in (0, 1))

    def findings(
        self, checkpoint: Checkpoint, span: Span, rulings: Sequence[Degradation], moved: Sequence[Degradation]
    ) -> list[Finding]:
        """One finding for each detector. `moved` are the alerts among the rulings that the reference did not have."""
        findings = [_finding(name, checkpoint.changes.get(name), span, rulings, bool(moved)) for name in self.names]
        if risk_adjusted := [test for test in moved if test.metric != DISCRIMINATION and not test.eased]:
            message = f"Worse than the reference and the case mix explain. {risk_adjusted[0].message}"
            return [*findings, Finding("concept", POOLED, "alert", message)]
        message = "The latest rows show no change for the worse from the reference."
        return [*findings, Finding("concept", POOLED, "ok", message)]

    def unevaluable(self, reason: str) -> list[Finding]:
        return [Finding("concept", name, "not_evaluable", reason) for name in [*self.names, POOLED]]


def _latest(found: Mapping[str, Sequence[KnownChange]]) -> dict[str, KnownChange]:
    """For each detector, one account of the last change in each stream and coefficient. The first found dates it."""
    accounts = {}
    for name, changes in found.items():
        if last := list({(change.stream, change.coefficient): change for change in changes}.values()):
            meanings = (f"{c.stream}: {c.meaning}" if c.stream else c.meaning for c in last[:5])
            accounts[name] = min(last, key=lambda c: c.detected).model_copy(update={"meaning": "; ".join(meanings)})
    return accounts


def direction(change: KnownChange, test: Degradation) -> int:
    """1 if a change is towards the side on which a metric is worse, -1 if away from it, 0 if it is of another."""
    if test.watched is None or (change.stream, change.coefficient) != (test.stream, test.watched):
        return 0
    return 1 if change.rose == (test.loadings[test.watched] > 0) else -1


def _finding(
    name: str, change: KnownChange | None, span: Span, rulings: Sequence[Degradation], degraded: bool
) -> Finding:
    if change is None:
        return Finding("concept", name, "ok", "No change in the link between score and outcome.")
    recovery = any(test.material and direction(change, test) < 0 for test in rulings)
    status: Status = "watch" if change.detected >= span.start else "ok"
    if name not in BUDGETED:
        verdict = "This detector has no bound on false alarms, so it never alerts."
    elif recovery:
        verdict = "That is a recovery, though not yet a full one."
    elif degraded:
        status, verdict = "alert", "The change is for the worse."
    else:
        verdict = "It has not been shown to make the model materially worse."
    message = f"Since about {change.onset}: {change.meaning} (detected on {change.detected}). {verdict}"
    details = {"onset": str(change.onset), "detected": str(change.detected)}
    return Finding("concept", name, status, message, details=details)


def onset(checkpoint: Checkpoint) -> date | None:
    """When the latest change began. The change-point model dates it better; ADWIN counts only where it alone saw it."""
    first, second = checkpoint.changes.get(SEQUENTIAL), checkpoint.changes.get(ADWIN)
    if second and (not first or second.onset > first.detected + _YEAR):
        return second.onset
    return first.onset if first else None
