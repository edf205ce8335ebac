"""A version's rows as they stood at one moment: scored, in canonical order, with immature labels hidden."""

import hashlib
from collections.abc import Callable, Container, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from typing import Any, TypeVar

import numpy as np

from detectors.core.arrays import Bools, Floats
from detectors.core.disclosure import is_small
from detectors.performance.metrics import ScoreType
from monitor.config import Version
from monitor.core.periods import DAY, Span, period_of, periods
from monitor.core.rows import LOGGED, TREATED, WITHOUT_ID, Rows, canonical_order
from monitor.prepare.joins.account import Account
from monitor.prepare.joins.joins import Joins
from monitor.prepare.labels.follow_up import as_known, weighted
from monitor.prepare.labels.maturity import mature_before
from monitor.prepare.labels.strata import weighted_for_review
from monitor.prepare.labels.weighting import score_bands, weighted_for_treatment
from monitor.prepare.parsing.codebook import Codebook, dated_columns, learn_codebook, only_numbers, survey
from monitor.prepare.parsing.parser import RowParser
from monitor.prepare.parsing.precision import Precision
from monitor.prepare.protocols import Reading
from monitor.prepare.repeats import Repeats, find_repeats
from monitor.prepare.scoring.base import Scorer, named_for, told_apart
from monitor.prepare.scoring.correction import corrected
from monitor.prepare.scoring.opening import open_scorer
from monitor.prepare.scoring.rollout import Rollout
from monitor.prepare.scoring.surrogate import Surrogate
from monitor.prepare.tally import Tally, take_tally
from monitor.sources.extract import COPIES, COPY, Extract
from monitor.sources.files.formats import matching_files
from monitor.sources.files.locations import stamp
from monitor.sources.joined import joined_sources
from monitor.sources.opening import open_source
from monitor.sources.source import Source

Made = TypeVar("Made")
# The days before an update that show what the log was like without it.
_BEFORE_UPDATE = 91 * DAY
# A version's first or last window is not audited if a change of version cuts it to fewer days than this.
_STUB_DAYS = 7
# With fewer rows, most of the time is the interpreter's, and two threads only take turns.
_WORTH_A_THREAD = 5000


@dataclass(frozen=True)
class Window:
    """The rows of any span of days, ready to be judged."""

    span: Span
    rows: Rows
    size: int
    """The span's rows, sampled or not."""
    share: float
    """Of its patients, the share that `rows` holds."""
    mature: Bools
    newest: bool
    """No later window has matured yet."""
    repeats: Repeats
    after_event: int | None
    """Rows left out because they were scored after their event. None if they are of fewer than 11 patients."""
    digest: str
    score_type: ScoreType | None
    """What the model file gives, if there is one."""
    tally: Tally
    codebook: Codebook
    """The one given, completed from these rows if it had not met the model yet."""

    def part(self, chosen: Bools) -> "Window":
        """Some of its rows, such as one site's."""
        if chosen.all():
            return self
        rows, repeats = self.rows[chosen], self.repeats
        repeats = replace(repeats, repeated=repeats.repeated[chosen], copied=repeats.copied[chosen])
        return replace(self, rows=rows, size=round(len(rows) / self.share), mature=self.mature[chosen], repeats=repeats)


@dataclass(frozen=True)
class Supplied:
    """What a caller holds in memory, in place of the configured source or model file."""

    frame: Any = None
    estimator: Any = None


@dataclass(frozen=True)
class Preparation:
    """All that turns typed rows into a window. It holds no source, so it can be sent to where the rows are."""

    version: Version
    task: Reading
    codebook: Codebook
    scorer: Scorer
    now: datetime
    """A wall-clock time in the model's zone."""

    def scored(self, rows: Rows) -> tuple[Rows, ScoreType | None]:
        return self._with_scores(rows, *self.scorer.score(rows), self.codebook)

    def _scored_learning(self, rows: Rows) -> tuple[Rows, ScoreType | None, Codebook]:
        """Name the levels and score the rows, learning from them what the codebook still lacks."""
        codebook, model = self.codebook, self.scorer.file or self.scorer
        if learning := not codebook.precisions:
            codebook = codebook.model_copy(update={"apart": told_apart(model, rows)})
        rows = named_for(model, codebook, rows)
        scores, score_type = self.scorer.score(rows)
        if learning:
            eras = self.version.scoring.eras
            of_model = model.score(rows)[0] if eras and eras[0].new_model else scores
            each = {"": of_model} | {name: rows.extras[name] for name in self.version.scoring.shadow_scores}
            codebook = codebook.model_copy(update={"precisions": {name: Precision.of(each[name]) for name in each}})
        return *self._with_scores(rows, scores, score_type, codebook), codebook

    def _with_scores(
        self, rows: Rows, scores: Floats, score_type: ScoreType | None, codebook: Codebook
    ) -> tuple[Rows, ScoreType | None]:
        def as_recorded(name: str, values: Floats, kind: ScoreType | None) -> Floats:
            precision = codebook.precisions.get(name)
            return self.task.as_recorded(values, kind, precision) if precision else values

        shadows = {name: as_recorded(name, rows.extras[name], None) for name in self.version.scoring.shadow_scores}
        rows, scores = replace(rows, extras=rows.extras | shadows), as_recorded("", scores, score_type)
        scoring, uncorrected, as_logged = self.version.scoring, scores, np.zeros(len(rows), bool)
        if scoring.eras or self.scorer.file:
            rollout = Rollout(scoring, self.task, codebook.surrogate)
            uncorrected, as_logged, extras = rollout.read(replace(rows, scores=scores), self._of_file(rows))
            rows, uncorrected = replace(rows, extras=rows.extras | extras), as_recorded("", uncorrected, score_type)
        if codebook.jump:
            before = rows.time < np.datetime64(self.version.periods.since)
            uncorrected = np.where(before, self.task.recalibrated(uncorrected, codebook.jump), uncorrected)
        if scoring.recalibration is None:
            return replace(rows, scores=uncorrected), score_type
        updated = corrected(self.task, scoring.recalibration, uncorrected, rows)
        updated[as_logged] = scores[as_logged]
        return replace(rows, scores=updated, extras=rows.extras | {LOGGED: uncorrected}), score_type

    def _of_file(self, rows: Rows) -> Floats | None:
        """The scores of the model's file, to compare with the logged ones: in the log's kind, or else NaN."""
        if self.scorer.file is None:
            return None
        scoring, (scores, kind) = self.version.scoring, self.scorer.file.score(rows)
        if kind != "probability" or scoring.update_in_log or not self.version.outcome.yes_or_no:
            return scores
        if scoring.score_type == "points":
            return scores * np.nan
        if np.isin(rows.scores[rows.has_score], [0, 1]).all():
            return np.where(np.isnan(scores), np.nan, scores >= (scoring.threshold or self.scorer.threshold or 0.5))
        return scores

    def window(self, span: Span, extract: Extract) -> Window:
        rows, matured_by = extract.rows, np.datetime64(self.version.outcome.known_by(self.now))
        rows = rows[~rows.after_event & (rows.time < np.datetime64(self.now))]
        begun = np.timedelta64(int(self.version.outcome.task == "survival"), "us")  # Follow-up must have begun.
        # Deaths are recorded before survivals, so an early label says something about its own value.
        labels, known_before = rows.labels.copy(), mature_before(rows, matured_by - begun)
        labels[rows.time >= known_before] = np.nan
        rows = replace(rows, labels=labels)
        if self.version.outcome.has_follow_up:
            rows = as_known(rows, self.version.outcome, matured_by)
        order, hashes = canonical_order(rows)
        if WITHOUT_ID in rows.extras:  # How rows are numbered must not decide the order of ties, or a sample.
            rows = replace(rows[order], content=rows.extras[WITHOUT_ID][order])
            order, _ = canonical_order(rows)
        rows = rows[order]
        repeats = find_repeats(rows, self.version.source.id, extract.share)
        rows = replace(rows, extras={key: rows.extras[key] for key in rows.extras if key not in (COPIES, COPY)})
        rows, score_type, codebook = self._scored_learning(replace(rows, unnamed=self.codebook.design_effect))
        mature = rows.time < known_before
        if self.version.outcome.has_follow_up:
            learnt = self.codebook.incidence if self.codebook.precisions else None
            rows, incidence = weighted(rows, self.version.outcome, learnt)
            codebook = codebook.model_copy(update={"incidence": incidence})
        if self.version.outcome.reviews:
            rows = weighted_for_review(rows, mature, self.task.review_strata(rows, score_type))
        if TREATED in rows.extras:
            binary = self.version.outcome.yes_or_no
            strata = self.task.strata(rows, score_type) if binary else score_bands(rows.scores)
            rows = weighted_for_treatment(rows, mature, strata)
        return Window(
            span=span,
            rows=rows,
            size=len(rows) if extract.share == 1 else extract.total - extract.after_event,
            share=extract.share,
            mature=mature,
            newest=matured_by.item() < period_of(span.end + DAY, self.version.periods.window).closes,
            repeats=repeats,
            after_event=None if is_small(len(extract.patients_after_event)) else extract.after_event,
            digest=hashlib.sha256(hashes.tobytes()).hexdigest(),
            score_type=score_type,
            tally=take_tally(span, extract, known_before.astype(datetime)),
            codebook=codebook,
        )


def files_fingerprint(version: Version) -> str | None:
    """A text that changes with any file that a version reads, had without opening its source. None for a query."""
    joined = version.inputs.measurements, version.source.outcomes, version.source.events
    patterns = [version.source.source, *(table and table.source for table in joined), version.outcome.reviews]
    if version.source.engine == "spark" or not all(isinstance(pattern, str | None) for pattern in patterns):
        return None
    files = [path for pattern in patterns if pattern for path in matching_files(str(pattern), version.source.folder)]
    return repr([stamp(path) for path in files])


@dataclass(frozen=True)
class Reader:
    source: Source
    parser: RowParser
    preparation: Preparation
    cache: dict[tuple[Span, Hashable], Any] = field(default_factory=dict, init=False)
    """What `recall` has made of each span, by the function that made it."""

    @classmethod
    def open(
        cls,
        version: Version,
        task: Reading,
        now: datetime,
        codebook: Codebook | None = None,
        supplied: Supplied | None = None,
        since: date | None = None,
    ) -> "Reader":
        """Open a version's source and model. Without a codebook, one is learnt from the reference."""
        supplied = supplied or Supplied()
        order = codebook.date_orders.get(version.source.time) if codebook else None
        joined = joined_sources(version.source, supplied.frame)
        joins = Joins(version, joined)
        source = open_source(version.source, joins.request, now, order, supplied.frame, since, only_numbers(version))
        joined.bring_to(source)
        account = Account(joins)
        account.refuse_collisions(source)
        joins.find_silences(source.last_day, now, lambda: account.outcomes_feed(source))
        joins.distrust(account.mismatches(source))
        learning = codebook is None
        if codebook is None:
            batches = source.survey(
                version.periods.reference, lambda table: (account.count(table), survey(version, joins.cohort(table)[0]))
            )
            account.refuse_empty(counts for counts, _ in batches)
            codebook = learn_codebook(version, [shown for _, shown in batches])
        parser = RowParser(version, task, codebook, joins)
        Account(joins, parser.reviews).refuse_misshapen(source)
        scorer = open_scorer(version.scoring, version.inputs, task, parser.measurements, supplied.estimator)
        reader = cls(source, parser, Preparation(version, task.at_threshold(scorer.threshold), codebook, scorer, now))
        return reader._knowing_rollout() if learning and version.logs_risks else reader

    def _knowing_rollout(self) -> "Reader":
        """The reader with what the log shows around the first correction of its scores."""
        version, codebook = self.preparation.version, self.preparation.codebook
        corrections = [era.since for era in version.scoring.eras if era.recalibration]
        if not (since := version.periods.since if version.may_jump else min(corrections, default=None)):
            return self
        plain = self.but(
            version=version.model_copy(update={"scoring": version.scoring.model_copy(update={"recalibration": None})})
        )
        before = plain.read(Span(start=since - _BEFORE_UPDATE, end=since - DAY)).rows
        surrogate = Surrogate.fit(before, version.inputs.numeric)
        if not (surrogate and version.may_jump):
            return self.but(codebook=codebook.model_copy(update={"surrogate": surrogate}))
        after = Span(start=since, end=period_of(since + (_STUB_DAYS - 1) * DAY, version.periods.window).end)
        reference = Span(start=version.periods.reference.start, end=min(version.periods.reference.end, since - DAY))
        jump = surrogate.jump(self.read(after).rows, self.read(reference).rows.labelled())
        return self.but(codebook=codebook.model_copy(update={"jump": jump}))

    def but(self, **changes: Any) -> "Reader":
        """The same rows, prepared in another way."""
        return replace(self, preparation=replace(self.preparation, **changes))

    def closed_windows(self, until: date | None = None, audited: Container[Span] = ()) -> list[Span]:
        """The closed windows up to the last row. `until` is the day on which the next version took over."""
        settings, today, last = self.preparation.version.periods, self.preparation.now.date(), self.source.last_day
        end = until if until and until <= today else period_of(today, settings.window).start
        spans = periods(settings.first_audited_day, end - DAY, settings.window)

        def is_stub(span: Span) -> bool:
            at_change = span.start == settings.since or span.end + DAY == until
            return at_change and span.days < min(_STUB_DAYS, period_of(span.start, settings.window).days / 2)

        return [span for span in spans if last and span.start <= last and (span in audited or not is_stub(span))]

    def fingerprint(self, span: Span) -> str | None:
        """A hash that differs whenever the span's typed rows do, if the source can give one without reading them."""
        if (of_rows := self.source.fingerprint(span)) is None:
            return None
        parts = [self.preparation.version.digest, self.parser.digest, of_rows]
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def tallies(self, like: Mapping[Span, Tally]) -> Iterator[Tally]:
        """Each span's row counts as they are now, in the blocks of earlier ones. Nothing is scored."""

        def again(span: Span, extract: Extract) -> Tally:
            sketch = like[span].sketch
            return take_tally(span, extract, sketch.known_before if sketch else span.closes, like[span])

        return self.source.map(list(like), self.parser, again)

    def dated_columns(self) -> dict[str, list[str]]:
        """The columns of events in which the reference has dates, and no time of day."""
        version, joins = self.preparation.version, self.parser.joins
        shown = self.source.survey(version.periods.reference, lambda table: survey(version, joins.cohort(table)[0]))
        return dated_columns(shown)

    def apply(self, spans: Sequence[Span], use: Callable[[Window], Made]) -> Iterator[Made]:
        """What `use` makes of each span. It runs where the rows are, which may be another machine: return little."""
        preparation = self.preparation

        def prepared(span: Span, extract: Extract) -> Made:
            window = preparation.window(span, extract)
            del extract  # The window has its own copy of the rows.
            return use(window)

        return self.source.map(spans, self.parser, prepared)

    def ahead(self, spans: Sequence[Span], use: Callable[[Window], Made]) -> Iterator[Made]:
        """As `apply`, but `use` works on the next large window in a thread, while the caller has the last result.

        NumPy frees the interpreter for it. The source and the model are still used by the caller's thread alone.
        """
        if self.source.remote or len(spans) < 2:
            yield from self.apply(spans, use)
            return
        with ThreadPoolExecutor(1) as worker:
            waiting: list[Future[Made]] = []
            for window in self.apply(spans, lambda window: window):
                large = len(window.rows) >= _WORTH_A_THREAD
                waiting += [worker.submit(use, window)] if large else []
                while len(waiting) > large:
                    yield waiting.pop(0).result()
                if not large:
                    yield use(window)
                del window
            yield from (last.result() for last in waiting)

    def recall(self, spans: Sequence[Span], use: Callable[[Window], Made]) -> list[Made]:
        """As `apply`, but no span is read twice for an equal `use` while the cache holds it."""
        if missing := [span for span in spans if (span, use) not in self.cache]:
            self.cache.update(zip([(span, use) for span in missing], self.apply(missing, use), strict=True))
        return [self.cache[span, use] for span in spans]

    def read(self, span: Span) -> Window:
        (whole,) = self.apply([span], lambda window: window)
        return whole
