"""A look between audits, at the rows that no settled audit covers. It leaves the record as it is."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import partial

import numpy as np

from detectors.core.finding import Finding
from detectors.core.patients import MIN_PATIENTS
from monitor.audit.advice import for_faults, for_harm, in_full
from monitor.audit.checkpoint import Checkpoint
from monitor.audit.concept import onset
from monitor.audit.coping import copes_with
from monitor.audit.evidence import Past, latest
from monitor.audit.history import Run
from monitor.audit.ledger import Entry, Looked
from monitor.audit.outcomes import Whole, advance, judge_whole, unevaluable, why_unusable
from monitor.audit.plan import Plan
from monitor.audit.recent import Key, recent_findings, runs_to
from monitor.audit.studies import EVENTS_TO_LEARN, LASTING, study_harm
from monitor.audit.subgroups import assess_subgroups
from monitor.audit.summary import WindowSummary, is_fault, summarise
from monitor.config import Version
from monitor.core.periods import DAY, Span, period_of, periods
from monitor.core.record import DRIFT_KINDS, OTHER_MODEL, Recommendation
from monitor.core.state import Interim, OpenAlert
from monitor.prepare.labels.maturity import steps
from monitor.prepare.reader import Reader, Window

# Updates are tried no more often.
_MONTH = timedelta(days=31)
# The figures stop short of a window's end by the days that bring this many patients, or its audit would differ by few.
_LEFT_FOR_THE_AUDIT = 3 * MIN_PATIENTS
_NO_ADVICE = Recommendation(
    action="insufficient_evidence", reason="No harm is shown so far. Only a window's audit can give keep."
)


def _is_settled(entry: Entry, lost: Collection[Span]) -> bool:
    return entry.basis is None or entry.basis.complete or entry.span in lost


def first_unsettled(run: Run, version: Version, lost: Collection[Span]) -> date:
    """The day after the last window that was audited whole, on mature labels."""
    settled = [entry.span.end + DAY for entry in run.recorded(version, None) if _is_settled(entry, lost)]
    return max([version.periods.first_audited_day, *settled])


def _last_step(last: date, window: Window) -> date | None:
    """The end of the window's last whole step of 11 patients, up to a day."""
    rows = window.rows
    ends = steps(rows.time, np.arange(len(rows)) if rows.patient is None else rows.patient).astype("datetime64[D]")
    return max((day for day in (ends - 1).tolist() if day <= last), default=None)


def _for_the_whole(plan: Plan) -> Plan:
    """The plan without its subgroups. They wait for the audit, and their metrics are dear."""
    inputs = plan.version.inputs.model_copy(update={"subgroups": []})
    return replace(plan, version=plan.version.model_copy(update={"inputs": inputs}))


def _in_steps(plan: Plan, limit: date, window: Window) -> tuple[date | None, date | None, WindowSummary | None]:
    """The last day to look at, the last day to count, and the summary if that is the window's own last day."""
    counted = _last_step(limit, window)
    summary = summarise(plan, window) if counted == window.span.end else None
    return _last_step(window.span.end, window), counted, summary


def _spoils(finding: Finding) -> bool:
    """Whether outcomes cannot be judged while it alerts."""
    return finding.kind == "quality" and finding.details.get("cause") != OTHER_MODEL and "site" not in finding.details


def _without(summary: WindowSummary, broken: Sequence[Span]) -> WindowSummary:
    """The summary without the evidence of some days."""
    if not (rows := summary.evidence) or not broken:
        return summary
    rest = rows[~np.any([span.holds(rows.time) for span in broken], axis=0)]
    return replace(summary, evidence=rest, labelled=summary.labelled * len(rest) // len(rows), input_sums=None)


def _standing(findings: Sequence[Finding], earlier: Sequence[OpenAlert], day: date) -> list[OpenAlert]:
    """The alerts after these findings. One stays until its check has run again and passed."""
    before = {(own.finding.kind, own.finding.subject): own for own in earlier}
    now = {(own.kind, own.subject): own for own in findings if own.status != "not_evaluable"}
    # A column's fault is reported only while it lasts.
    inputs_seen = any(kind == "quality" and subject.endswith("duplicates") for kind, subject in now)
    listed = {(own.kind, own.subject) for own in findings}
    kept = [
        own
        for key, own in before.items()
        if key not in now and (key in listed or key[0] != "quality" or not inputs_seen)
    ]
    return kept + [
        OpenAlert(finding=own, since=before[key].since if key in before else day, interim=True)
        for key, own in now.items()
        if own.status == "alert"
    ]


@dataclass(frozen=True)
class Look:
    """One look at a version. `lost` are the periods whose rows the source no longer has."""

    run: Run
    plan: Plan
    reader: Reader
    lost: Collection[Span]
    earlier: Looked | None
    past: Past

    @property
    def _matured(self) -> date:
        """The last day whose labels are all mature."""
        return self.plan.version.outcome.known_by(self.run.now).date() - DAY

    def _is_due(self, last_row: date) -> bool:
        """Whether there are rows or labels that no audit has seen, or a page to withdraw."""
        entries = self.run.recorded(self.plan.version, None)
        outcome = self.plan.version.outcome
        matured_by, longer = outcome.known_by(self.run.now), outcome.followed_for
        return (
            last_row > max([self.plan.version.periods.first_audited_day - DAY, *(own.span.end for own in entries)])
            or any(own.basis.matured_by < min(matured_by, own.span.closes + longer) for own in entries if own.basis)
            or bool(self.earlier and self.earlier.interim.pages)
        )

    def _summaries(self, spans: Sequence[Span]) -> tuple[date | None, list[WindowSummary]]:
        """The last day to look at, and the summaries of the windows with mature labels and of the last, so far."""
        plan, last = _for_the_whole(self.plan), spans[-1]
        end = period_of(last.end, plan.version.periods.window).end
        closed = end < self.run.now.date()
        limit = end if closed else end - plan.reference.flow.volume.days_for(_LEFT_FOR_THE_AUDIT) * DAY
        earlier = [span for span in spans[:-1] if span.start <= self._matured]
        summaries = list(self.reader.apply(earlier, partial(summarise, plan)))
        ((through, counted, summary),) = self.reader.apply([last], partial(_in_steps, plan, limit))
        if counted and not summary:
            (summary,) = self.reader.apply([Span(start=last.start, end=counted)], partial(summarise, plan))
        return through, [*summaries, *filter(None, [summary])]

    def _outcomes(
        self, checkpoint: Checkpoint, summaries: Sequence[WindowSummary], past: Past
    ) -> tuple[Whole, WindowSummary] | str:
        """The model on the latest usable outcomes, or why there are none."""
        judged, reason = None, "No new outcome is known yet."
        for summary in summaries:
            if unusable := why_unusable(self.plan, summary):
                reason = unusable
                continue
            # Pooled by the month, so that the latest rows are not lost among a year's.
            last = summary.evidence.time[-1].item().date()
            parts = list(periods(summary.span.start, last, "month"))
            checkpoint, cases = advance(self.plan, checkpoint, summary, past, parts)
            judged = summary, cases
        if judged is None:
            return reason
        summary, whole = judged[0], judge_whole(self.plan, checkpoint, judged[0], past, judged[1], interim=True)
        alerts = [own.finding for own in self.earlier.interim.alerts] if self.earlier else []
        standing = {own.subject: [own.details["metric"]] for own in alerts if own.kind == "subgroup"}
        held = list(filter(past.holds, checkpoint.pooled))
        sites = assess_subgroups(whole.tester, past, held, onset(checkpoint), summary, standing, interim=True)
        return replace(whole, findings=[*whole.findings, *sites.findings]), summary

    def _with_harm(self, looked: Looked, whole: Whole, summary: WindowSummary, past: Past) -> Looked:
        """Advise on harm. Updates are tried once it has lasted and has enough events, and then monthly."""
        plan, checkpoint, harmed, today = self.plan, whole.checkpoint, whole.assessment.harmed, self.run.now.date()
        study, studied_on = checkpoint.study, looked.studied_on
        since = checkpoint.harm_onset or min(look.span.start for look in harmed)
        pool = past.pool(latest(list(filter(past.holds, checkpoint.pooled)), since=since), since)
        ripe = pool.span.end - since >= LASTING and plan.baseline.support(pool.rows) >= EVENTS_TO_LEARN
        tried = max(studied_on or date.min, study.study.period.end if study else date.min)
        if ripe and whole.assessment.shown and today - tried >= _MONTH:
            afresh = checkpoint.model_copy(update={"study": None})
            study = study_harm(plan, afresh, summary, past, harmed, self.run.progress, shown=True).checkpoint.study
            studied_on = today
        advice = for_harm(plan, summary, harmed, checkpoint.harm_onset, study.study if study else None)
        advice = in_full(plan, summary, advice, study.study if study else None, study.comparisons if study else [])
        found = {"study": study.study, "comparisons": study.comparisons} if study else {}
        interim = looked.interim.model_copy(update={"recommendation": advice, **found})
        return looked.model_copy(update={"interim": interim, "study": study, "studied_on": studied_on})

    def _figures(self, window: Span, summaries: Sequence[WindowSummary]) -> dict[str, object]:
        """The window's counts and metrics so far. They stay as they were while few patients have been added."""
        if not summaries or not window.overlaps((summary := summaries[-1]).span):
            return {}
        rows, labelled, metrics = summary.counts.rows, summary.counts.labelled, summary.metrics
        if self.earlier and (before := self.earlier.interim).window == window:
            step = MIN_PATIENTS * self.plan.reference.flow.volume.rows_a_patient
            if before.rows and 0 < abs((rows or 0) - before.rows) < step:
                rows = before.rows
            if before.labelled and 0 < abs((labelled or 0) - before.labelled) < step:
                labelled, metrics = before.labelled, before.metrics
        return {"rows": rows, "labelled": labelled, "metrics": metrics}

    def _checkpoint(self, start: date) -> Checkpoint:
        """The record's checkpoint before a day, with the harm that has stood since."""
        entries = self.run.recorded(self.plan.version, None)
        before = [entry.span.start for entry in entries if entry.span.start < start]
        checkpoint = self.run.ledger.checkpoint(before[-1]) if before else Checkpoint()
        newest = self.run.ledger.checkpoint(entries[-1].span.start) if entries else checkpoint
        harms, study = (self.earlier.harms, self.earlier.study) if self.earlier else ([], None)
        update = {"harms": harms or newest.harms, "study": study or newest.study, "coped": newest.coped}
        return checkpoint.model_copy(update=update)

    def _inputs(self, checkpoint: Checkpoint, through: date) -> tuple[list[Finding], list[OpenAlert], list[Span]]:
        """The findings on the latest days, the alerts that they are to answer, and the days that were broken."""
        plan, record = self.plan, self.run.ledger.state
        alerts, broken = (self.earlier.interim.alerts, self.earlier.broken) if self.earlier else ([], [])
        known: set[Key] = {(own.finding.kind, own.finding.subject) for own in (record.alerts if record else [])}
        known |= {(key.partition(":")[0], key.partition(":")[2]) for key in checkpoint.coped}

        def check() -> list[Finding]:
            runs = runs_to(plan, through, broken[-1].end + DAY if broken else date.min)
            standing = [(own.finding.kind, own.finding.subject) for own in alerts]
            return [
                replace(own, status="watch") if own.kind in DRIFT_KINDS and copes_with(checkpoint, own) else own
                for own in recent_findings(plan, self.reader, runs, self._matured, standing, known)
            ]

        findings, faults = check(), [own for own in alerts if is_fault(own.finding)]
        if (
            faults
            and "site" not in faults[0].finding.details
            and not any(is_fault(own.finding) for own in _standing(findings, faults, through))
        ):
            # The feed is mended. The drift that came with the fault goes with it.
            began, mended = (runs_to(plan, day)[0].start for day in (min(own.since for own in faults), through))
            broken = [*broken, Span(start=began, end=max(began, mended - DAY))]
            alerts = [own for own in alerts if own.finding.kind not in DRIFT_KINDS or own.since < began]
            findings = check()
        return findings, alerts, broken

    def take(self) -> Looked | None:
        """None if there is nothing to look at. A page stands until the rows show that its cause has ended."""
        plan, version, earlier = self.plan, self.plan.version, self.earlier
        before = earlier.interim if earlier else None
        unchanged = earlier if before and before.pages else None
        last = min(self.reader.source.last_day or date.min, self.run.now.date() - DAY)
        if last < version.periods.first_audited_day or not self._is_due(last):
            return unchanged
        start = first_unsettled(self.run, version, self.lost)
        spans = list(periods(start, last, version.periods.window))
        through, summaries = self._summaries(spans) if spans else (last, [])
        through = through or (spans[-2].end if len(spans) > 1 else None)
        if through is None or (before and through < before.through):
            return unchanged
        window = period_of(through, version.periods.window)
        window = Span(start=max(window.start, version.periods.first_audited_day), end=window.end)

        checkpoint, past = self._checkpoint(start), self.past
        findings, alerts, broken = self._inputs(checkpoint, through)
        broken = [span for span in broken if span.end >= start]
        if faults := [own.message for own in findings if own.status == "alert" and _spoils(own)]:
            outcomes: tuple[Whole, WindowSummary] | str = f"A feed looks broken. {faults[0]}"
        else:
            outcomes = self._outcomes(checkpoint, [_without(own, broken) for own in summaries], past)
        findings += unevaluable(plan, outcomes) if isinstance(outcomes, str) else outcomes[0].findings
        interim = Interim(
            window=window,
            through=through,
            key_metrics=list(plan.baseline.traits.key_metrics),
            findings=findings,
            alerts=_standing(findings, alerts, through),
            recommendation=_NO_ADVICE,
        ).model_copy(update=self._figures(window, summaries))
        looked = (
            earlier.model_copy(update={"interim": interim})
            if earlier
            else Looked(interim=interim, version=version.number)
        )
        return self._advised(looked.model_copy(update={"broken": broken}), outcomes, past)

    def _advised(self, looked: Looked, outcomes: tuple[Whole, WindowSummary] | str, past: Past) -> Looked:
        interim = looked.interim
        standing = [own.finding for own in interim.alerts]
        if not isinstance(outcomes, str):
            whole, summary = outcomes
            looked = looked.model_copy(update={"harms": whole.assessment.standing, "study": whole.checkpoint.study})
            if whole.assessment.harmed and not any(map(is_fault, standing)) and not self.plan.reference.caveats.invalid:
                return self._with_harm(looked, whole, summary, past)
        if faults := list(filter(is_fault, standing)):
            advice = for_faults(faults)
        elif harms := [own.message for own in standing if own.kind == "performance"]:
            advice = Recommendation(action="investigate", reason=f"{harms[0]} No newer outcome can be judged.")
        elif sites := [own for own in standing if own.kind == "subgroup"]:
            advice = Recommendation(action="investigate", reason=f"For {sites[0].subject}: {sites[0].message}")
        else:
            return looked
        return looked.model_copy(update={"interim": interim.model_copy(update={"recommendation": advice})})
