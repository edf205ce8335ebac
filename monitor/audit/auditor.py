"""Audit one version of a model, window after window."""

from collections.abc import Callable, Iterator, Sequence
from datetime import date
from functools import cached_property, partial

from detectors.core.finding import Finding
from detectors.core.patients import MIN_PATIENTS
from detectors.performance.attribution import Driver
from monitor.audit.advice import Verdicts, advise, too_few_labels
from monitor.audit.checkpoint import Checkpoint, Pooled, StandingStudy
from monitor.audit.concept import NEW_CASE_AFTER, ConceptWatch, new_cases, onset
from monitor.audit.evidence import AMPLE_EVENTS, ENOUGH_EVENTS, Evidence, Pool, latest, sample_labelled
from monitor.audit.harm import Look, assess_subgroups, assess_whole, follow_inputs
from monitor.audit.summary import FEATURE_SAMPLE, WindowSummary, summarise_reference
from monitor.audit.trend import follow_trend
from monitor.core.periods import DAY, Span, periods
from monitor.core.record import Audit, Comparison, Provenance, Study
from monitor.core.rows import Rows
from monitor.core.version import __version__
from monitor.prepare.history import History
from monitor.updates.study import Tournament, run_study

Progress = Callable[[str], None]
_EVENTS_TO_LEARN = 200
_MAX_DRIVERS = 10


class Auditor:
    def __init__(self, name: str, history: History, checkpoint: Checkpoint, progress: Progress) -> None:
        self.name, self.history, self.spec, self.progress = name, history, history.spec, progress
        self.checkpoint = checkpoint
        self.reference = summarise_reference(history)
        self.task = self.reference.task
        self.concept = ConceptWatch(self.reference, checkpoint)
        self.evidence = Evidence(history, self.reference.daily_cap)
        self.tournament: Tournament | None = None
        """The latest that harm called for, with its fitted candidates."""
        wanted = history.scorer.opaque if self.spec.scoring.baseline is None else self.spec.scoring.baseline
        if wanted and self.spec.inputs.features:
            from monitor.updates.fitting import standing_baseline  # scikit-learn is slow to import.

            self.reference.baseline = standing_baseline(self.spec, self.task, self.training or self.reference.sample)

    def audits(self, windows: Sequence[Span]) -> Iterator[Audit]:
        """Each advances the checkpoint."""
        summaries = self.history.apply(windows, self.reference.summarise)
        for span in windows:
            self.progress(str(span))
            yield self._audit(next(summaries))

    def _audit(self, window: WindowSummary) -> Audit:
        unusable = "A feed broke, so this window is left out of the evidence." if window.faults else None
        if not unusable and (window.label_fault or window.evidence.patients.count < MIN_PATIENTS):
            unusable = too_few_labels(self.reference, window)
        findings, comparisons, drivers = list(window.findings), list[Comparison](), list[Driver]()
        self.evidence.remember(window.span, window.evidence)
        if unusable:
            findings += self._unevaluable(unusable)
            verdicts = Verdicts(support=sum(pooled.support for pooled in self.checkpoint.pooled))
        else:
            outcome_findings, verdicts, comparisons = self._judge_outcomes(window)
            findings += outcome_findings
            if any(f.status in ("alert", "watch") and f.kind in ("concept", "performance") for f in findings):
                drivers = self._drivers()
        trend, on_trend = follow_trend(self.checkpoint, self.task, None if unusable else window)
        needed = latest(self.checkpoint.pooled, support=AMPLE_EVENTS)
        self.evidence.forget_except([pooled.span for pooled in needed], self._past_year(window.span.end + DAY))
        return Audit(
            model=self.name,
            version=self.spec.number,
            task=self.spec.outcome.task,
            window=window.span,
            rows=window.rows,
            mature=window.mature,
            labelled=window.labelled,
            left_out=window.left_out,
            sampled=window.sampled,
            threshold=self.task.threshold,
            key_metrics=list(self.task.key_metrics),
            metrics=window.metrics,
            by_outcome=window.by_outcome,
            trend=trend,
            expected=window.expected,
            split=window.split,
            drivers=drivers,
            subgroups=window.subgroups,
            findings=[*findings, on_trend],
            onset=onset(self.checkpoint),
            comparisons=[*comparisons, *window.shadows],
            study=verdicts.study,
            recommendation=advise(self.reference, window, verdicts),
            curves=window.curves,
            reference=self.reference.record,
            provenance=Provenance(
                data=window.digest,
                reference=self.reference.digest,
                settings=self.spec.digest,
                model=self.history.scorer.digest,
                product=__version__,
            ),
        )

    def _unevaluable(self, reason: str) -> list[Finding]:
        return [
            *self.concept.unevaluable(reason),
            *(Finding("performance", name, "not_evaluable", reason) for name in self.reference.harm_metrics),
            *(Finding("subgroup", column, "not_evaluable", reason) for column in self.spec.inputs.subgroups),
        ]

    def _past_year(self, day: date) -> list[Span]:
        """The periods of the reference and the windows that lie within a year before a day."""
        if self.reference.labelled.patient is None:
            return []
        spans = [
            *self.spec.periods.reference_periods,
            *periods(self.spec.periods.first_audited_day, day - DAY, self.spec.periods.window),
        ]
        return [span for span in spans if span.end >= day - NEW_CASE_AFTER]

    def _judge_outcomes(self, window: WindowSummary) -> tuple[list[Finding], Verdicts, list[Comparison]]:
        checkpoint, span = self.checkpoint, window.span
        cases = new_cases(window.evidence, self.evidence.patients(self._past_year(span.start)))
        if len(cases) >= MIN_PATIENTS:
            self.concept.advance(checkpoint, cases, span.years * window.mature_share)
        this = Pooled(span=span, support=self.task.support(window.evidence), labelled=window.labelled)
        checkpoint.pooled = latest([*checkpoint.pooled, this], support=AMPLE_EVENTS, labelled=self.reference.study_rows)

        changed = onset(checkpoint)
        # A detector that has just crossed has paid for the question of harm, until there is ample evidence on it.
        fresh = changed is not None and any(
            change.detected >= latest(checkpoint.pooled, support=AMPLE_EVENTS)[0].span.start
            for name, change in checkpoint.changes.items()
            if name in self.concept.budgeted
        )
        pools = self.evidence.pools(checkpoint.pooled, changed)
        of_inputs = follow_inputs(self.reference, checkpoint, window)
        whole = assess_whole(
            self.reference, pools, span, of_inputs, follow_up=fresh or checkpoint.harmed_since is not None
        )
        subgroups = assess_subgroups(self.reference, pools, window, checkpoint.harmed_groups)
        moved = [look for look in whole.harmed if look.harm.newly]
        concept = self.concept.findings(checkpoint, span, len(cases), moved=[look.harm for look in moved])

        cleared = {finding.subject for finding in subgroups if finding.status in ("ok", "watch")}
        harmed_groups = [finding for finding in subgroups if finding.status == "alert"]
        still = {*checkpoint.harmed_groups, *(finding.subject for finding in harmed_groups)} - cleared
        checkpoint.harmed_groups = sorted(still)
        study, comparisons = self._study(window, whole.harmed, pools[0], changed)
        support = self.task.support(pools[0].rows) if len(checkpoint.pooled) > 1 else this.support
        if support < ENOUGH_EVENTS:  # Patients who return are counted once, so a longer pool may be needed.
            support = self.task.support(self.evidence.pool(latest(checkpoint.pooled, support=AMPLE_EVENTS)).rows)
        checkpoint.harm_onset = (checkpoint.harm_onset or changed) if moved else None
        verdicts = Verdicts(support, whole.harmed, harmed_groups, checkpoint.harm_onset, study)
        return [*concept, *whole.findings, *subgroups], verdicts, comparisons

    @cached_property
    def training(self) -> Rows | None:
        if not (span := self.spec.periods.training):
            return None
        ((rows, _),) = self.history.apply([span], partial(sample_labelled, span, self.reference.study_rows))
        return rows

    def _study(
        self, window: WindowSummary, harmed: list[Look], recent: Pool, changed: date | None
    ) -> tuple[Study | None, list[Comparison]]:
        checkpoint = self.checkpoint
        if not harmed:
            checkpoint.harmed_since = checkpoint.study = None
            rows = recent.rows.sample(self.reference.study_rows)
            return run_study(Tournament(self.spec, self.task, rows), recent.span, len(recent.rows))
        checkpoint.harmed_since = min(checkpoint.harmed_since or date.max, *(look.span.start for look in harmed))
        harms = sorted(look.harm.metric for look in harmed)
        seen = 0
        if (standing := checkpoint.study) and (standing.harms, standing.onset) == (harms, changed):
            standing.labelled_since += window.labelled
            if standing.stands(window.span):
                return standing.study, standing.comparisons
            seen = standing.labelled_before + standing.labelled_since
        since = changed or checkpoint.harmed_since
        longest = latest(checkpoint.pooled, support=AMPLE_EVENTS)
        # An onset is only an estimate. If it leaves too little to learn from, take all the rows that showed harm.
        if self.task.support(self.evidence.pool(longest, since).rows) < _EVENTS_TO_LEARN:
            since = min(since, *(look.span.start for look in harmed))
        pool, available = self.evidence.with_features(checkpoint.pooled, since, self.reference.study_rows)
        found = [look.harm for look in harmed]
        self.tournament = Tournament(
            self.spec, self.task, pool.rows, found, self.history.scorer, self.training, self.progress
        )
        study, comparisons = run_study(self.tournament, pool.span, available)
        checkpoint.study = StandingStudy(
            study=study, comparisons=comparisons, harms=harms, onset=changed, labelled_before=max(seen, available)
        )
        return study, comparisons

    def _drivers(self) -> list[Driver]:
        if not self.spec.inputs.numbers and not self.spec.inputs.categorical:
            return []
        pooled = latest(self.checkpoint.pooled, support=AMPLE_EVENTS)
        rows = self.evidence.with_features(pooled, onset(self.checkpoint) or date.min, FEATURE_SAMPLE)[0].rows
        if self.task.support(rows) < MIN_PATIENTS:
            return []
        return self.task.drivers(self.reference.sample, rows)[:_MAX_DRIVERS]
