"""Check a function against the probes in its record, and keep those up to date."""

from collections.abc import Sequence
from functools import partial

from monitor.audit.history.ledger import StoredReference
from monitor.core.periods import Span
from monitor.prepare.reader import Reader
from monitor.prepare.scoring.base import FunctionScorer
from monitor.prepare.scoring.probe import Probe, take_probe


class Prober:
    """It probes each period at most once, and no model but a function."""

    def __init__(self, reader: Reader) -> None:
        self._reader, self._taken = reader, dict[Span, Probe]()

    def _probe(self, stored: StoredReference, span: Span) -> Probe | None:
        preparation = self._reader.preparation
        scorer, outcome = preparation.scorer.file or preparation.scorer, preparation.version.outcome
        if not isinstance(scorer, FunctionScorer):
            return None
        if span not in self._taken:
            settings = repr((outcome.task, outcome.classes, scorer.scoring.score_type))
            take = partial(take_probe, scorer, stored.codebook, settings)
            (self._taken[span],) = self._reader.source.map([span], self._reader.parser, take)
        return self._taken[span]

    def finds_change(self, stored: StoredReference) -> bool:
        """Whether the function gives other scores, going by the first probe whose rows the source still has."""
        for then in stored.probes:
            if (now := self._probe(stored, then.span)) and (differs := then.differs_from(now)) is not None:
                return differs
        return False

    def with_probes(self, stored: StoredReference, spans: Sequence[Span]) -> StoredReference:
        """The record with a probe of each span. One whose rows were seen to have changed is replaced."""
        kept = {
            then.span: then
            for then in stored.probes
            if then.means.keys() == self._taken.get(then.span, then).means.keys()
        }
        probes = [probe for span in spans if (probe := kept.get(span) or self._probe(stored, span))]
        return stored if probes == stored.probes else stored.model_copy(update={"probes": probes})
