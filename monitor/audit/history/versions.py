"""Bring one version's record up to date. What was audited stands unless the source or the settings add to it."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from functools import partial

from detectors.core.disclosure import MIN_PATIENTS, enough, is_small
from detectors.core.finding import Cause
from detectors.core.segment import Segment
from monitor.audit.checks.segment import SegmentReference, fit_sites
from monitor.audit.decide.evaluation import Progress, quiet
from monitor.audit.decide.step import Step, step
from monitor.audit.decide.summary import WindowSummary, summarise
from monitor.audit.evidence.checkpoint import Checkpoint
from monitor.audit.evidence.pools import Past
from monitor.audit.history.ledger import Basis, Entry, Ledger, StoredReference
from monitor.audit.history.probing import Prober
from monitor.audit.history.recount import Recount, aged_out_before, rewritten, vanished
from monitor.audit.reference.fit import FittedReference
from monitor.audit.reference.plan import Plan, read_reference
from monitor.config import Version
from monitor.config.values import toml_key
from monitor.core.errors import InputError
from monitor.core.periods import DAY, Span, window_name
from monitor.core.record import Audit
from monitor.core.version import __version__
from monitor.prepare.parsing.codebook import event_columns
from monitor.prepare.reader import Reader, Supplied
from monitor.prepare.tally import Tally
from monitor.tasks import task_of

# The fingerprint of a window that has yet to be read. It equals none that is stored.
_UNKNOWN = "?"
# Of the lost periods before a window, this many are noted: when any returns, the window is audited again.
_LACKED = 12
# A new site has its first windows for a reference once they span this many days: a quarter, in whole weeks or months.
_JOINS_AFTER = 85
_YEAR = 365 * DAY
# Outcomes that take up to a year to arrive are still arriving at this age, and a month brings enough of them to show.
_LATELY, _A_LATER_EXPORT = 183 * DAY, 28 * DAY


@dataclass(frozen=True)
class Run:
    """One run over one model."""

    model: str
    ledger: Ledger
    now: datetime
    """A wall-clock time in the model's zone."""
    restate: bool = False
    """The source and the model file, as they are now, replace the record."""
    supplied: Supplied | None = None
    progress: Progress = quiet

    def recorded(self, version: Version, until: date | None) -> list[Entry]:
        """A version's entries, in order. One whose window is still open was made under a clock that ran ahead."""
        of_version = [
            entry for _, entry in sorted(self.ledger.entries.items()) if entry.audit.version == version.number
        ]
        return [
            entry for entry in of_version if entry.span.start < (until or date.max) and entry.span.closes <= self.now
        ]

    def sound(self, version: Version) -> set[Span]:
        """The periods that have no site with a broken feed, going by the record."""
        audits = [entry.audit for entry in self.recorded(version, None) if entry.audit.site == version.inputs.site]
        whole = (audit.window for audit in audits if not any(alert.kind == "quality" for alert in audit.alerts))
        return {version.periods.reference, *version.periods.reference_periods, *whole}


@dataclass(frozen=True)
class VersionRecord:
    """A version's record after a run, and what the run saw of its source."""

    audits: list[Audit]
    last_row: date | None = None
    vanished: list[Span] = field(default_factory=list)
    aged_out_before: date | None = None
    notes: set[str] = field(default_factory=set)
    rewritten: list[Span] = field(default_factory=list)


def _hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _stamp(basis: Basis) -> tuple[object, ...]:
    """All of a basis that bears on the result."""
    return basis.tally.checksum, basis.matured_by, basis.complete


def _score_settings(version: Version) -> str:
    """A hash of the settings that decide which numbers are read as a row's logged scores."""
    scoring, source, outcome = version.scoring, version.source, version.outcome
    classes = () if outcome.yes_or_no else (outcome.task, outcome.classes, outcome.label)
    return _hash(scoring.score, scoring.score_type, source.decimal, source.percent, classes)


def _in_patients(reference: FittedReference, *changes: int) -> float:
    """The largest of some changes in counts of rows, as a number of patients."""
    return max(map(abs, changes)) / reference.flow.volume.rows_a_patient


def _events(version: Version, window: WindowSummary) -> int | None:
    events = int((window.judged.labels == 1).sum())
    return None if not version.outcome.followed_for else MIN_PATIENTS - 1 if is_small(events) else events


def _is_of(plan: Plan, audit: Audit, window: WindowSummary) -> bool:
    """Whether an audit whose basis is inferred was of these very rows."""
    then = audit.provenance.data, audit.mature, audit.threshold, audit.reference.period
    return then == (window.digest, window.mature, plan.baseline.traits.threshold, plan.reference.record.period)


def _waits(plan: Plan, entry: Entry, window: WindowSummary, basis: Basis, recount: Recount) -> bool:
    """Whether a revision would differ by so few patients as to give them away. The last step of maturity never does."""
    audit, counts, matured = entry.audit, window.counts, entry.basis.matured_by != basis.matured_by
    if recount.few and not matured:
        return True
    if (
        audit.rows is None
        or audit.labelled is None
        or counts.rows is None
        or counts.labelled is None
        or recount.many
        or (_is_broken(audit) and not recount.few)
        or (plan.version.outcome.followed_for and matured)
    ):
        return False
    completes = counts.mature != audit.mature and basis.matured_by == window.span.closes and audit.mature != audit.rows
    change = _in_patients(plan.reference, counts.rows - audit.rows, counts.labelled - audit.labelled)
    return not completes and (is_small(change) or (recount.few and not change))


def _has_few_new_events(version: Version, entry: Entry, basis: Basis, recount: Recount) -> bool:
    """Whether a survival window that is still being followed has gained the events of fewer than 11 patients."""
    then, now = entry.basis.events, basis.events
    if then is None or not now or basis.complete or entry.basis.settings != version.digest or recount.many:
        return False
    return entry.basis.matured_by != basis.matured_by and not enough(abs(now - then))


def _calls_for(audit: Audit) -> tuple[object, ...]:
    """All of an audit that a person acts on."""
    served = audit.despite_faults.recommendation.action if audit.despite_faults else None
    alerts = {finding.about for finding in audit.alerts}
    return audit.recommendation.action, audit.recommendation.candidate, alerts, served


def _is_other_kind(old: FittedReference, new: FittedReference) -> bool:
    """Whether the scores are now tested by other metrics, as flags are that a release took for probabilities."""
    return old.baseline.traits.key_metrics != new.baseline.traits.key_metrics


def _is_broken(audit: Audit) -> bool:
    return any(finding.kind == "quality" and finding.cause != Cause.OTHER_MODEL for finding in audit.alerts)


def _excuses_scores(entry: Entry) -> bool:
    """Whether a fix may change a window's scores: its feed was broken, or others were rewritten at the time."""
    return entry.basis.doubted or any(finding.is_fault for finding in entry.audit.alerts)


class VersionHistory:
    """One version's record beside its source. `until` is the day on which the next version took over."""

    def __init__(self, run: Run, version: Version, until: date | None = None) -> None:
        self.run, self.version, self.until, self.ledger = run, version, until, run.ledger
        self.entries = {entry.span: entry for entry in run.recorded(version, until)}
        self.stored = self.ledger.reference(version.number)
        self.same_settings = self.stored is not None and self.stored.settings == version.reference_digest
        # Whether the log jumps at `since` is not known until the first window has been seen.
        self.undecided = version.may_jump and not self.entries
        codebook = self.stored.codebook if self.stored and self.same_settings and not self.undecided else None
        self.reader = Reader.open(version, task_of(version), run.now, codebook, run.supplied)
        self.past: Past | None = None
        """What this run's audits have read, for an interim check that follows them."""
        self.prober = Prober(self.reader)
        self._complete_digest()
        self.model_changed = self._model_changed()
        self.recounts = self._recount()
        self._learn_whole_days()
        self._complete_sketches()
        self.of_reference = self.recounts.get(version.periods.reference) if self.stored else None
        self.lost = {span for span, recount in self.recounts.items() if recount.lost()}
        if run.restate:
            # Rows that an export has let go cannot be restated, and without them there would be no reference.
            gone = self.of_reference is not None and not any(block.rows for block in self.of_reference.now.blocks)
            self.lost = self.lost - set(vanished(list(self.recounts.values()), self._aged_out())) if gone else set()
        # As with a model's file, only a restatement of the version in use accepts other scores.
        self.rewritten = rewritten(list(self.recounts.values())) if until or not run.restate else []
        self.lost |= set(self.rewritten)

    def _store(self, stored: StoredReference) -> None:
        self.stored = self.ledger.references[self.version.number] = stored

    def _learn_whole_days(self) -> None:
        """Complete a codebook from before 0.3, once the source has the rows to fit the reference and audit again."""
        version, recounts = self.version, list(self.recounts.values())
        if not (self.stored and self.reader.preparation.codebook.whole_days is None and event_columns(version)):
            return
        if any(recount.lost() for recount in recounts) or rewritten(recounts):
            return
        codebook = self.stored.codebook.model_copy(update=self.reader.dated_columns())
        self._store(self.stored.model_copy(update={"codebook": codebook}))
        self.reader = self.reader.but(codebook=codebook)
        if codebook.whole_days or codebook.utc_days:
            self.reader = Reader.open(version, task_of(version), self.run.now, codebook, self.run.supplied)
            self.recounts = self._recount(trust_fingerprints=False)

    def _complete_sketches(self) -> None:
        """Sketch the periods audited before 0.3 whose rows are still the same, so that a change of them shows."""
        for span, recount in self.recounts.items():
            if recount.then.sketch or recount.then.checksum != recount.now.checksum or not recount.same_settings:
                continue
            update = {"tally": recount.now.coarsened(), "score_settings": _score_settings(self.version)}
            if entry := self.entries.get(span):
                entry = replace(entry, basis=entry.basis.model_copy(update=update))
                self.entries[span] = self.ledger.entries[span.start] = entry
            elif self.stored:
                self._store(self.stored.model_copy(update={"basis": self.stored.basis.model_copy(update=update)}))

    def _complete_digest(self) -> None:
        """Note today's weights and signature in a reference from before 0.3, so that a change of them shows."""
        stored, digests = self.stored, self.reader.preparation.scorer.digests
        if stored and digests and stored.served is None and stored.model in (digests.file, digests.pinned):
            self._store(stored.model_copy(update={"served": digests.served}))

    def _model_changed(self) -> bool:
        """Whether the model is another than was audited. Only a restatement of the version in use allows it."""
        scoring, scorer = self.version.scoring, self.reader.preparation.scorer
        audited = {entry.audit.provenance.model for entry in self.entries.values()} - {None}
        fitted_with = (self.stored.served or self.stored.model) if self.stored else None
        is_other = (digests := scorer.digests) and (
            audited.isdisjoint({digests.file, digests.pinned}) or fitted_with not in (None, digests.served)
        )
        other_scores = bool(self.stored and not (audited and is_other) and self.prober.finds_change(self.stored))
        if ((audited and is_other) or (self.entries and other_scores)) and (self.until or not self.run.restate):
            change = (
                f"gives other scores for the same rows than when version {self.version.number} was audited, as it "
                "would with other weights"
                if other_scores
                else f"is not the file that version {self.version.number} was audited with"
            )
            raise InputError(
                f"{scoring.artifact or scoring.function} {change}, and those audits remain. If it is a new model, add "
                f"[[models.{toml_key(self.run.model)}.versions]] "
                f"as version {self.version.number + 1}, with since (its first day in use) and its own reference. If "
                "the past should be scored again with this file, run driftrounds audit --restate."
            )
        return other_scores or (self.stored is not None and fitted_with != scorer.served_digest)

    def _recount(self, *, trust_fingerprints: bool = True) -> dict[Span, Recount]:
        """The reference and each audited window, in order, against the source."""
        bases = {span: entry.basis for span, entry in self.entries.items()}
        if self.stored and self.stored.reference.record.period == self.version.periods.reference:
            bases = {self.version.periods.reference: self.stored.basis} | bases
        then = {span: basis.tally for span, basis in bases.items()}
        touched = {
            span: then[span]
            for span, b in bases.items()
            if not (trust_fingerprints and b.tally.sketch and b.source and b.source == self.reader.fingerprint(span))
        }
        now = then | dict(zip(touched, self.reader.tallies(touched), strict=True))
        return {
            span: Recount(
                then[span],
                now[span],
                same_settings=basis.settings in (None, self.version.digest),
                broken=span in self.entries and _is_broken(self.entries[span].audit),
                same_scores=basis.score_settings == _score_settings(self.version),
                excused=span in self.entries and _excuses_scores(self.entries[span]),
                waiting=basis.waiting and span not in touched,
            )
            for span, basis in bases.items()
        }

    def _aged_out(self) -> date | None:
        state = self.ledger.state
        earlier = (state.last_row, state.aged_out_before) if state else (None, None)
        return aged_out_before(list(self.recounts.values()), self.reader.source.last_day, *earlier)

    def _basis(self, span: Span, tally: Tally) -> Basis:
        settles = span.closes + self.version.outcome.followed_for
        matured_by = min(self.version.outcome.known_by(self.run.now), settles)
        return Basis(
            tally=tally.coarsened(),
            source=self.reader.fingerprint(span),
            settings=self.version.digest,
            matured_by=max(matured_by, span.opens - datetime.resolution),
            complete=matured_by == settles and span.end <= (self.reader.source.last_day or date.min),
            lacked=sorted((lost for lost in self.lost if lost.start < span.start), key=lambda lost: lost.start)[
                -_LACKED:
            ],
            product=__version__,
            seen_through=self.reader.source.last_day,
            score_settings=_score_settings(self.version),
            doubted=bool(self.rewritten),
        )

    def _basis_now(self, span: Span) -> Basis:
        """A recorded period's basis as it would be today. Removing or correcting a few rows changes nothing."""
        recount = self.recounts[span]
        if recount.only_fewer and not self.run.restate:
            return self._basis(span, recount.then).model_copy(update={"source": None})
        if recount.few and not self.run.restate:
            return self._basis(span, recount.then).model_copy(update={"waiting": True})
        return self._basis(span, recount.now)

    def _settle_reference(self) -> StoredReference:
        """The stored reference; or a new one, if its rows have grown, or its settings or the model have changed."""
        stored, span, scorer = self.stored, self.version.periods.reference, self.reader.preparation.scorer
        # Later audits cannot be made again without their rows, and their checkpoints belong to the stored reference.
        missing = sorted((lost for lost in self.lost if lost.start >= span.start), key=lambda lost: lost.start)
        joined: dict[Segment, SegmentReference] = {}
        if stored and self.same_settings and not self.model_changed:
            if missing:
                return stored
            basis, same = self._basis_now(span), stored.codebook.jump == self.reader.preparation.codebook.jump
            recount = self.recounts[span]
            few = basis.waiting or (not recount.many and is_small(_in_patients(stored.reference, *recount.gained)))
            if same and basis.matured_by == stored.basis.matured_by and few:
                return stored
            unchanged = same and _stamp(basis) == _stamp(stored.basis)
            asked = stored.reference.asked_thresholds == self.version.checks.compare_thresholds
            if unchanged and (stored.basis.product != __version__ or not asked):  # A new fit may hold more.
                joined = {site: old for site, old in stored.reference.segments.items() if old.period != span}
            elif unchanged:
                if basis.source != stored.basis.source:
                    self.ledger.references[self.version.number] = stored.model_copy(update={"basis": basis})
                return stored
        elif stored and missing:
            raise InputError(
                f"The model or its settings have changed, so its reference must be fitted again, but the source has "
                f"lost or rewritten rows of {window_name(missing[0])}. Undo the change, and make it in a new "
                f"[[models.{toml_key(self.run.model)}.versions]], with a reference that the source still holds."
            )
        self.run.progress("reference")
        codebook, reference, tally = read_reference(self.reader)
        self.recounts = {span: Recount(tally, tally)} | {
            counted: r for counted, r in self.recounts.items() if counted != span
        }
        fitted = StoredReference(
            codebook=codebook,
            reference=reference.joining({site: old for site, old in joined.items() if site not in reference.segments}),
            basis=self._basis(span, tally),
            settings=self.version.reference_digest,
            # The windows' fingerprints rest on it, so for the same model it stays as it was first taken.
            model=stored.model if stored and not self.model_changed else scorer.digest,
            served=scorer.served_digest,
        )
        if stored and self.same_settings and not self.model_changed and _is_other_kind(stored.reference, reference):
            self.run = replace(self.run, restate=True)  # No checkpoint serves a reference of another kind.
        self.ledger.references[self.version.number] = fitted
        return fitted

    def _plan(self, stored: StoredReference) -> tuple[Plan, Reader]:
        plan = Plan(self.run.model, self.version, stored.reference, self.reader.preparation.scorer)
        return plan, self.reader.but(codebook=stored.codebook)

    def _prepared(self, stored: StoredReference, due: Sequence[Span] = ()) -> tuple[Plan, Reader, Past]:
        plan, reader = self._plan(stored)
        plan = plan.with_rows(reader, reference_whole=self.version.periods.reference not in self.lost)
        past = plan.past(reader, self.lost, self.run.sound(self.version).difference(due))
        self.past = replace(past, settled=any(map(self._has_settled, self.entries.values())))
        return plan, reader, self.past

    def _has_settled(self, entry: Entry) -> bool:
        """Whether a window whose labels had lately matured is the same in an export that reaches a month further."""
        basis, last = entry.basis, self.reader.source.last_day
        if not (basis.seen_through and last and basis.complete) or entry.span in self.lost:
            return False
        young = basis.seen_through - entry.span.end <= self.version.outcome.label_delay + _LATELY
        same = self.recounts[entry.span].now.checksum == basis.tally.checksum
        return young and same and last - basis.seen_through >= _A_LATER_EXPORT

    def _holds(self, entry: Entry, fingerprint: str, *, is_latest: bool) -> bool:
        """Whether an audit needs no revision. After an upgrade only the latest window is audited again."""
        basis = entry.basis
        if basis.settings is None or self.run.restate or entry.fingerprint != fingerprint:
            return False
        return self.lost.issuperset(basis.lacked) and not (is_latest and basis.product != __version__)

    def _with_joined(self, stored: StoredReference, reader: Reader, latest: Span) -> StoredReference | None:
        """The reference with one of their own for the new sites that have been there long enough, if there are any."""
        reference, column = stored.reference, self.version.inputs.site
        if column is None:
            return None
        sites, first = reference.memberships[column], dict[Segment, date]()
        last_join = max(fitted.period.end for fitted in reference.segments.values())
        for entry in self.run.recorded(self.version, latest.end + DAY):
            for site in (finding.segment for finding in entry.audit.findings if finding.cause == Cause.NEW_SITE):
                # New sites with too few patients in a window to be named are all called the remainder.
                if (site.levels[0].kind == "named" and site not in reference.segments) or (
                    site.levels[0].kind == "other" and entry.span.start > max(last_join, latest.end - _YEAR)
                ):
                    first.setdefault(site, entry.span.start)
        added: dict[Segment, SegmentReference] = {}
        fit = partial(fit_sites, self.version, reference.baseline, sites, only_new=True)
        for site, start in first.items():
            if (span := Span(start=start, end=latest.end)).days >= _JOINS_AFTER:
                (fitted,) = reader.apply([span], fit)
                added |= {
                    new: fitted[new]
                    for new in fitted
                    if new == site or (site.levels[0].kind == "other" and new not in first)
                }
        return stored.model_copy(update={"reference": reference.joining(added)}) if added else None

    def _summaries(self, stored: StoredReference, due: Sequence[Span]) -> Iterator[tuple[Plan, Past, WindowSummary]]:
        """Each window, with the plan that it is judged by. That grows when a site gets its reference."""
        plan, reader, past = self._prepared(stored, due)
        for index, window in enumerate(reader.ahead(due, partial(summarise, plan))):
            yield plan, past, window
            if grown := self._with_joined(stored, reader, window.span):
                self.ledger.references[self.version.number] = grown
                yield from self._summaries(grown, due[index + 1 :])
                return

    def _audit(self, stored: StoredReference, spans: Sequence[Span], fixed: set[Span]) -> None:
        """Audit the windows in order, each from the checkpoint before it. The `fixed` ones stand as they are."""
        root = _hash(self.version.digest, self.version.number, stored.model, _stamp(stored.basis))
        due, before = list[Span](), ""
        for span in spans:
            entry = self.entries.get(span)
            if span in fixed:
                before = self.entries[span].fingerprint
            elif entry and self._holds(
                entry, _hash(root, before, _stamp(basis := self._basis_now(span))), is_latest=span == spans[-1]
            ):
                before = entry.fingerprint
                self.ledger.entries[span.start] = replace(
                    entry, basis=entry.basis.model_copy(update={"source": basis.source, "waiting": basis.waiting})
                )
            else:
                due.append(span)
                before = _UNKNOWN
        if not due:
            self._plan(stored)  # Refuses a limit on an unknown metric.
            return
        earlier, revised = dict(zip(spans[1:], spans, strict=False)), False
        for plan, past, window in self._summaries(stored, due):
            span = window.span
            self.run.progress(window_name(span), due.index(span) / len(due))
            last = self.ledger.entries[earlier[span].start] if span in earlier else None
            basis = self._basis(span, window.tally).model_copy(update={"events": _events(self.version, window)})
            before = last.fingerprint if last else ""
            entry, held = None if self.run.restate else self.entries.get(span), None
            if entry and not entry.basis.settings:
                if not revised and span != spans[-1] and _is_of(plan, entry.audit, window):
                    self.ledger.entries[span.start] = Entry(entry.audit, _hash(root, before, _stamp(basis)), basis)
                    continue
            elif entry:
                recount = self.recounts[span]
                waits = _waits(plan, entry, window, basis, recount)
                kept = Entry(entry.audit, "", self._basis_waiting(entry, basis))
                kept = replace(kept, fingerprint=_hash(root, before, _stamp(kept.basis)))
                if waits and not revised and entry.fingerprint == _hash(root, before, _stamp(entry.basis)):
                    self.ledger.entries[span.start] = kept
                    continue
                if (waits and recount.few) or _has_few_new_events(self.version, entry, basis, recount):
                    held = kept
            checkpoint = self.ledger.checkpoint(last.span.start) if last else Checkpoint()
            made, revised = step(plan, checkpoint, window, past, self.run.progress), True
            # Later windows build on all that is known. Figures that hide too few patients go out only with news.
            if held and _calls_for(held.audit) == _calls_for(made.audit):
                self.ledger.save(held, made.checkpoint)
            else:
                self.ledger.save(Entry(made.audit, _hash(root, before, _stamp(basis)), basis), made.checkpoint)

    def _basis_waiting(self, entry: Entry, now: Basis) -> Basis:
        """The basis of an audit that is not revised. Changes go on being counted from the rows that it was of."""
        then, few = entry.basis, self.recounts[entry.span].few
        tally = then.tally if few else now.tally.model_copy(update={"sketch": then.tally.sketch or now.tally.sketch})
        return now.model_copy(update={"tally": tally, "waiting": few, "events": then.events, "doubted": then.doubted})

    def update(self, filled: date = date.max) -> VersionRecord:
        """A window that ends after `filled` waits for its first audit."""
        periods, last_row = self.version.periods, self.reader.source.last_day
        fixed = {span for span in self.entries if span in self.lost}
        if not self.run.restate:  # An empty window after the last row lies between two that have lost theirs.
            fixed |= {span for span in self.entries if span.start > (last_row or date.min)}
        closed = self.reader.closed_windows(self.until, self.entries)
        closed = [span for span in closed if span.end <= max([filled, *(old.end for old in self.entries)])]
        planned = [span for span in closed if not any(map(span.overlaps, fixed))]
        spans = sorted([*planned, *fixed], key=lambda span: span.start)
        # A mistake in the reference should not wait for the first window to close.
        if planned or periods.reference.closes <= self.version.outcome.known_by(self.run.now):
            self._audit(
                self._settle_reference(),
                [pending for pending in spans if pending.start >= periods.first_audited_day],
                fixed,
            )
            if not self.run.supplied and (stored := self.ledger.reference(self.version.number)):
                self._store(self.prober.with_probes(stored, [*spans[-1:], periods.reference]))
        recounts, notes = (
            sorted(self.recounts.values(), key=lambda recount: recount.span.start),
            set(self.reader.source.notes),
        )
        aged_out = self._aged_out() if self.lost else None
        if fewer := [
            recount.span for recount in recounts if recount.only_fewer and not recount.lost() and not self.run.restate
        ]:
            notes.add(
                f"A few audited rows or labels of {window_name(fewer[-1])} have left the source. The record remains."
            )
        elif waiting := [span for span in spans if self.ledger.entries[span.start].basis.waiting]:
            notes.add(
                f"Some audited rows or labels of {window_name(waiting[-1])} have changed. They are taken in once "
                f"those of {MIN_PATIENTS} patients have, so that two revisions do not give anyone away."
            )
        if self.rewritten and self.until:
            notes.add(f"The source has rewritten the scores of version {self.version.number}. Its record stays.")
        gone = {span for span in vanished(recounts, aged_out) if span in self.lost}
        unlike = [recount.span for recount in recounts if recount.span in {*gone, *self.rewritten}]
        audits = [self.ledger.entries[span.start].audit for span in spans]
        return VersionRecord(audits, last_row, unlike, aged_out, notes, self.rewritten)

    def plan(self) -> tuple[Plan, Reader]:
        """The plan that an audit would follow now, and its reader."""
        return self._plan(self._settle_reference())

    def refit(self, audit: Audit) -> Step | None:
        """The step that holds an audit's update. The store holds no fitted model, so its study is made again."""
        assert self.stored, "a version with an audit has a reference"
        entries = [
            entry for entry in self.entries.values() if entry.span.start >= self.version.periods.first_audited_day
        ]
        index = next(index for index, entry in enumerate(entries) if entry.audit.study == audit.study)
        if entries[index].span in self.lost:
            return None
        checkpoint = self.ledger.checkpoint(entries[index - 1].span.start) if index else Checkpoint()
        plan, reader, past = self._prepared(self.stored)
        (window,) = reader.apply([entries[index].span], partial(summarise, plan))
        again = step(plan, checkpoint, window, past, self.run.progress)
        return again if again.audit.recommendation.candidate == audit.recommendation.candidate else None
