"""The ledger: one model's record, as a run sees it. This one is kept in memory; the store's extends it."""

from dataclasses import dataclass
from datetime import date, datetime

from pydantic import ConfigDict

from detectors.core.finding import Subject
from detectors.performance.degradation import Measure
from monitor.audit.evidence.checkpoint import Checkpoint, KeptStudy
from monitor.audit.history.filling import Filling
from monitor.audit.history.rhythm import Rhythm
from monitor.audit.reference.fit import FittedReference
from monitor.core.periods import Span
from monitor.core.record import Audit, Record, Table
from monitor.core.state import Interim, ModelState
from monitor.prepare.parsing.codebook import Codebook
from monitor.prepare.scoring.probe import Probe
from monitor.prepare.tally import Tally


class Basis(Record):
    """The rows that an audit or a reference rests on."""

    tally: Tally
    source: str | None
    """While the source gives this fingerprint, the rows need not be read again."""
    settings: str | None
    """None if it is not known, and the row counts were inferred from the audit."""
    matured_by: datetime
    """Rows up to this time had mature labels."""
    complete: bool = False
    """Every row was mature, and the source had reached the last day."""
    lacked: list[Span] = []
    """Earlier periods that the source had lost at the time."""
    product: str = ""
    seen_through: date | None = None
    """The source's last day at the time."""
    score_settings: str | None = None
    """A hash of the settings by which the logged scores were read."""
    doubted: bool = False
    """The source had rewritten the scores of another period at the time, so these may yet be put back too."""
    waiting: bool = False
    """The source has corrections to these rows, of too few patients to take in."""
    events: int | None = None
    """Of a survival task, the events so far. Any number from 1 to 10 is kept as 10."""


class StoredReference(Record):
    model_config = ConfigDict(allow_inf_nan=True, ser_json_inf_nan="constants")

    codebook: Codebook
    reference: FittedReference
    basis: Basis
    settings: str
    """A hash of the settings that it was fitted under."""
    model: str | None
    """The SHA-256 of the model's file, as the release that first audited it took it."""
    served: str | None = None
    """The SHA-256 of all that the model's scores depend on. Releases before 0.3 stored none."""
    probes: list[Probe] = []
    """What a function gave for the latest window and for the reference. Releases before 0.3 stored none."""


@dataclass(frozen=True)
class Entry:
    """A window's current audit."""

    audit: Audit
    fingerprint: str
    """A hash of all that the audit depends on, earlier windows included."""
    basis: Basis

    @property
    def span(self) -> Span:
        return self.audit.window


class InterimState(Record):
    """The latest interim check, and what it hands to the next."""

    interim: Interim
    version: int
    broken: list[Span] = []
    """The days on which a feed was broken. Later checks leave them out."""
    degraded: Table[Subject, list[Measure]] = {}
    study: KeptStudy | None = None
    studied_on: date | None = None


class Between(Record):
    """What is remembered between audits."""

    audited: ModelState | None = None
    """The state that the closed windows alone give."""
    rhythm: Rhythm = Rhythm()
    filling: Filling = Filling()
    interim: InterimState | None = None
    source: str | None = None
    """While the source gives this fingerprint, there is nothing new to check."""


class Ledger:
    def __init__(self) -> None:
        self.between = Between()
        self.entries: dict[date, Entry] = {}
        self.checkpoints: dict[date, Checkpoint] = {}
        self.references: dict[int, StoredReference] = {}

    @property
    def state(self) -> ModelState | None:
        """As the closed windows left it in the last run."""
        return self.between.audited

    def reference(self, version: int) -> StoredReference | None:
        return self.references.get(version)

    def checkpoint(self, start: date) -> Checkpoint:
        return self.checkpoints[start]

    def save(self, entry: Entry, checkpoint: Checkpoint) -> None:
        self.entries[entry.span.start], self.checkpoints[entry.span.start] = entry, checkpoint
