"""An interim check, of the rows that no settled audit covers. It leaves the record as it is."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import partial

import numpy as np

from detectors.core.disclosure import MIN_PATIENTS, is_small
from detectors.core.finding import Cause, Finding
from detectors.core.segment import EVERYBODY
from monitor.audit.checks.segment import leaves_site_out
from monitor.audit.decide.evaluation import Evaluation, Policy
from monitor.audit.decide.outcomes import unjudged
from monitor.audit.decide.recent import recent_findings, runs_to
from monitor.audit.decide.step import evaluate
from monitor.audit.decide.summary import WindowSummary, summarise
from monitor.audit.evidence.benign_drift import is_benign
from monitor.audit.evidence.checkpoint import Checkpoint
from monitor.audit.evidence.pools import Past
from monitor.audit.history.ledger import InterimState
from monitor.audit.history.state import open_alerts, unanswered
from monitor.audit.history.versions import Run
from monitor.audit.reference.plan import Plan
from monitor.audit.verdict import reasons
from monitor.config import Version
from monitor.core.periods import DAY, Span, period_of, periods
from monitor.core.record import DRIFT_KINDS, OF_OUTCOMES, PAGING_ACTIONS, Recommendation
from monitor.core.state import Interim, Masked, OpenAlert
from monitor.prepare.labels.maturity import steps
from monitor.prepare.reader import Reader, Window

# Updates are tried no more often.
_MONTH = timedelta(days=31)
# The figures stop short of a window's end by the days that bring this many patients, or its audit would differ by few.
_LEFT_FOR_THE_AUDIT = 3 * MIN_PATIENTS


def first_unsettled(run: Run, version: Version, lost: Collection[Span]) -> date:
    """The day after the last window that was audited whole, on mature labels."""
    entries = run.recorded(version, None)
    settled = [entry.span.end + DAY for entry in entries if entry.basis.complete or entry.span in lost]
    return max([version.periods.first_audited_day, *settled])


def _last_step(last: date, window: Window) -> date | None:
    """The end of the window's last whole step of 11 patients, up to a day."""
    rows = window.rows
    ends = steps(rows.time, np.arange(len(rows)) if rows.patient is None else rows.patient).astype("datetime64[D]")
    return max((day for day in (ends - 1).tolist() if day <= last), default=None)


def _without_subgroups(plan: Plan) -> Plan:
    """The plan without its subgroups. They wait for the audit, and their metrics are dear."""
    inputs = plan.version.inputs.model_copy(update={"subgroups": []})
    return replace(plan, version=plan.version.model_copy(update={"inputs": inputs}))


def _in_steps(plan: Plan, limit: date | None, window: Window) -> tuple[date | None, date | None, WindowSummary | None]:
    """The last day to check, the last day to count, and the summary if that is the window's own last day."""
    counted = _last_step(limit, window) if limit else window.span.end
    summary = summarise(plan, window) if counted == window.span.end else None
    return _last_step(window.span.end, window), counted, summary


def _as_of_now(summary: WindowSummary, alerts: Sequence[Finding], broken: Sequence[Span]) -> WindowSummary:
    """A summary under the feeds' present alerts, and without the evidence of the days on which they were broken."""
    findings = [*alerts, *filter(None, [summary.label_fault])]
    if summary.with_broken_sites:
        summary = replace(summary, with_broken_sites=_as_of_now(summary.with_broken_sites, alerts, broken))
    if not (rows := summary.evidence) or not broken:
        return replace(summary, findings=findings)
    rest = rows[~np.any([span.holds(rows.time) for span in broken], axis=0)]
    labelled = summary.labelled * len(rest) // len(rows)
    return replace(summary, findings=findings, evidence=rest, judged=rest, labelled=labelled, input_sums=None)


def _provisional(advice: Recommendation | None, alerts: Sequence[OpenAlert]) -> Recommendation:
    """An evaluation's advice, if it is to act on an alert; or else what the open alerts call for. Never `keep`."""
    findings = [alert.finding for alert in alerts]
    faults = [finding for finding in findings if finding.is_fault or leaves_site_out(finding)]
    of_outcomes = [finding for finding in findings if finding.kind in ("performance", "subgroup")]
    if advice and advice.action in PAGING_ACTIONS and of_outcomes and not any(fault.is_fault for fault in faults):
        return advice
    if faults:
        return reasons.for_faults(faults)
    return reasons.for_untested(of_outcomes[0]) if of_outcomes else reasons.review_due(findings) or reasons.NOTHING_YET


@dataclass(frozen=True)
class InterimCheck:
    """One interim check of a version. `lost` are the periods whose rows the source no longer has."""

    run: Run
    plan: Plan
    reader: Reader
    lost: Collection[Span]
    earlier: InterimState | None
    past: Past
    filled: date
    """The last day whose rows are complete: yesterday, or before."""

    @property
    def _matured(self) -> date:
        """The last day whose labels are all mature."""
        return self.plan.version.outcome.known_by(self.run.now).date() - DAY

    def _is_due(self, last_row: date) -> bool:
        """Whether there are rows or labels that no audit has seen, or an alert to withdraw."""
        entries = self.run.recorded(self.plan.version, None)
        outcome = self.plan.version.outcome
        matured_by, longer = outcome.known_by(self.run.now), outcome.followed_for
        return (
            last_row > max([self.plan.version.periods.first_audited_day - DAY, *(entry.span.end for entry in entries)])
            or any(entry.basis.matured_by < min(matured_by, entry.span.closes + longer) for entry in entries)
            or bool(self.earlier and self.earlier.interim.pages)
        )

    def _broke_at_the_end(self, last_row: date) -> bool:
        """Whether the last days of a window that has just been audited have a fault, which its audit diluted."""
        if last_row != self.filled:
            return False
        record = self.run.ledger.state
        known = {alert.finding.about for alert in record.alerts} if record else set()
        findings = recent_findings(self.plan, self.reader, runs_to(self.plan, last_row), date.min, [], [])
        return any(finding.is_fault and finding.about not in known for finding in findings)

    def _summaries(self, spans: Sequence[Span]) -> tuple[date | None, list[WindowSummary]]:
        """The last day to check, and the summaries of the windows with mature labels and of the last, so far."""
        plan, last = _without_subgroups(self.plan), spans[-1]
        end = period_of(last.end, plan.version.periods.window).end
        closed = end <= self.filled
        limit = None if closed else end - plan.reference.flow.volume.days_for(_LEFT_FOR_THE_AUDIT) * DAY
        earlier = [span for span in spans[:-1] if span.start <= self._matured]
        summaries = list(self.reader.apply(earlier, partial(summarise, plan)))
        ((through, counted, summary),) = self.reader.apply([last], partial(_in_steps, plan, limit))
        if counted and not summary:
            (summary,) = self.reader.apply([Span(start=last.start, end=counted)], partial(summarise, plan))
        return through, [*summaries, *filter(None, [summary])]

    def _figures(self, window: Span, summaries: Sequence[WindowSummary]) -> dict[str, object]:
        """The window's counts and metrics so far. They stay as they were while few patients have been added."""
        if not summaries or not window.overlaps((summary := summaries[-1]).span):
            return {}
        rows, labelled, metrics = summary.counts.rows, summary.counts.labelled, summary.metrics
        if self.earlier and (before := self.earlier.interim).window == window:
            each = self.plan.reference.flow.volume.rows_a_patient
            if before.rows and is_small(abs((rows or 0) - before.rows) / each):
                rows = before.rows
            if before.labelled and is_small(abs((labelled or 0) - before.labelled) / each):
                labelled, metrics = before.labelled, before.metrics
        return {"rows": rows, "labelled": labelled, "metrics": metrics}

    def _checkpoint(self, start: date) -> Checkpoint:
        """The record's checkpoint before a day, with the alerts of degradation that have been open since."""
        entries = self.run.recorded(self.plan.version, None)
        before = [entry.span.start for entry in entries if entry.span.start < start]
        checkpoint = self.run.ledger.checkpoint(before[-1]) if before else Checkpoint()
        newest = self.run.ledger.checkpoint(entries[-1].span.start) if entries else checkpoint
        degraded, study = (self.earlier.degraded, self.earlier.study) if self.earlier else ({}, None)
        update = {"degraded": newest.degraded_of("performance") | degraded, "study": study or newest.study}
        return checkpoint.model_copy(update=update | {"benign": newest.benign})

    def _inputs(self, checkpoint: Checkpoint, through: date) -> tuple[list[Finding], list[OpenAlert], list[Span]]:
        """The findings on the latest days, the alerts that they are to answer, and the days that were broken."""
        plan, record = self.plan, self.run.ledger.state
        alerts, broken = (self.earlier.interim.alerts, self.earlier.broken) if self.earlier else ([], [])
        alerts = [alert for alert in alerts if not (record and record.unwatched(alert.finding))]
        known = {*checkpoint.benign, *(alert.finding.about for alert in (record.alerts if record else []))}

        def check() -> list[Finding]:
            runs = runs_to(plan, through, broken[-1].end + DAY if broken else date.min)
            found = recent_findings(plan, self.reader, runs, self._matured, [a.finding.about for a in alerts], known)
            return [
                replace(f, status="watch") if f.kind in DRIFT_KINDS and is_benign(checkpoint, f) else f for f in found
            ]

        findings, faults = check(), [a for a in alerts if a.finding.is_fault and a.finding.segment == EVERYBODY]
        if faults and not any(alert.finding.is_fault for alert in open_alerts(faults, findings, through)):
            # The feed is fixed. The drift that came with the fault goes with it.
            # An update that is not live is judged on the longest run, and so may have been missing all through it.
            began = min(runs_to(plan, a.since)[-1 if a.finding.cause == Cause.NOT_LIVE else 0].start for a in faults)
            fixed = runs_to(plan, through)[0].start
            broken = [*broken, Span(start=began, end=max(began, fixed - DAY))]
            alerts = [alert for alert in alerts if alert.finding.kind not in DRIFT_KINDS or alert.since < began]
            findings = check()
        return findings, alerts, broken

    def _with_closed_window(
        self, findings: list[Finding], summaries: Sequence[WindowSummary], broken: Sequence[Span]
    ) -> list[Finding]:
        """Once the last window has closed, the faults that its audit will find count too, unless seen to be fixed."""
        if not summaries or any(map((summary := summaries[-1]).span.overlaps, broken)):
            return findings
        if summary.span.end < period_of(summary.span.end, self.plan.version.periods.window).end:
            return findings
        of_audit = {f.about: f for f in summary.findings if f.kind == "quality" and f.status == "alert"}
        return list(
            ({f.about: f for f in findings} | of_audit | {f.about: f for f in findings if f.status == "alert"}).values()
        )

    def _outcomes(
        self, checkpoint: Checkpoint, summaries: Sequence[WindowSummary]
    ) -> tuple[Evaluation, Recommendation | None]:
        studied_on = self.earlier.studied_on if self.earlier else None
        tried = max(studied_on or date.min, checkpoint.study.study.period.end if checkpoint.study else date.min)
        policy = Policy(
            self.plan.version.periods.window, True, self.run.now.date() - tried >= _MONTH, self.run.progress
        )
        if not summaries:
            return unjudged(self.plan, checkpoint, "No new outcome is known yet.", policy), None
        return evaluate(self.plan, checkpoint, summaries, self.past, policy)

    def _masked(self, found: Evaluation, alerts: Sequence[OpenAlert], through: date) -> Masked | None:
        """What the outcomes call for, while a feed is broken."""
        before, served = self.earlier.interim.masked if self.earlier else None, found.despite_faults
        if not any(alert.finding.is_fault for alert in alerts):
            return None
        earlier = before.alerts if before else [alert for alert in alerts if alert.finding.kind in OF_OUTCOMES]
        alerts = open_alerts(earlier, served.findings if served else [], through, interim=True)
        return Masked(recommendation=_provisional(served.recommendation if served else None, alerts), alerts=alerts)

    def take(self) -> InterimState | None:
        """None if there is nothing to check. An alert remains until the rows show that its cause has ended."""
        plan, version, earlier = self.plan, self.plan.version, self.earlier
        before = earlier.interim if earlier else None
        unchanged = earlier if before and before.pages else None
        last = min(self.reader.source.last_day or date.min, self.filled)
        if last < version.periods.first_audited_day or not (self._is_due(last) or self._broke_at_the_end(last)):
            return unchanged
        start = first_unsettled(self.run, version, self.lost)
        spans = list(periods(start, last, version.periods.window))
        through, summaries = self._summaries(spans) if spans else (last, [])
        through = through or (spans[-2].end if len(spans) > 1 else None)
        if through is None or (before and through < before.through):
            return unchanged
        window = period_of(through, version.periods.window)
        window = Span(start=max(window.start, version.periods.first_audited_day), end=window.end)

        checkpoint = self._checkpoint(start)
        findings, alerts, broken = self._inputs(checkpoint, through)
        broken = [span for span in broken if span.end >= start]
        findings = self._with_closed_window(findings, summaries, broken)
        feeds = [finding for finding in findings if finding.kind == "quality" and finding.status == "alert"]
        found, advice = self._outcomes(checkpoint, [_as_of_now(summary, feeds, broken) for summary in summaries])
        settled = [entry.audit for entry in self.run.recorded(version, None) if entry.span.end < start]
        alerts = open_alerts(unanswered(alerts, settled), [*findings, *found.findings], through, interim=True)
        interim = Interim(
            window=window,
            through=through,
            key_metrics=list(plan.baseline.traits.key_metrics),
            findings=[*findings, *found.findings],
            alerts=alerts,
            recommendation=_provisional(advice, alerts),
            study=found.study,
            comparisons=list(found.comparisons),
            masked=self._masked(found, alerts, through),
        ).model_copy(update=self._figures(window, summaries))
        state = earlier or InterimState(interim=interim, version=version.number)
        carried: dict[str, object] = {"interim": interim, "broken": broken}
        if not found.unusable:
            carried |= {"degraded": found.checkpoint.degraded, "study": found.checkpoint.study}
        if found.study and not (checkpoint.study and found.study == checkpoint.study.study):
            carried["studied_on"] = self.run.now.date()
        return state.model_copy(update=carried)
