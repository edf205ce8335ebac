"""The ledger: one model's record, as a run sees it. This one is kept in memory; the store's extends it."""

from dataclasses import dataclass
from datetime import date, datetime

from pydantic import ConfigDict

from monitor.audit.checkpoint import Checkpoint, StandingStudy
from monitor.audit.reference import FittedReference
from monitor.audit.rhythm import Rhythm
from monitor.core.periods import Span
from monitor.core.record import Audit, Record
from monitor.core.state import Interim, ModelState
from monitor.prepare.parsing.codebook import Codebook
from monitor.prepare.tally import Tally


class Basis(Record):
    """The rows that an audit or a reference rests on."""

    tally: Tally
    mark: str | None
    """While the source gives this mark, the rows need not be read again."""
    settings: str
    matured_by: datetime
    """Rows up to this time had mature labels."""
    complete: bool = False
    """Every row was mature, and the source had reached the last day."""
    lacked: list[Span] = []
    """Earlier periods that the source had lost at the time."""
    product: str = ""


class StoredReference(Record):
    model_config = ConfigDict(allow_inf_nan=True, ser_json_inf_nan="constants")

    codebook: Codebook
    reference: FittedReference
    basis: Basis
    settings: str
    """A hash of the settings that it was fitted under."""
    model: str | None
    """The SHA-256 of the model's file."""


@dataclass(frozen=True)
class Entry:
    """A window's current audit."""

    audit: Audit
    fingerprint: str
    """A hash of all that the audit depends on, earlier windows included."""
    basis: Basis | None
    """None for an audit from a store of format 0001, until a run has checked it against the source."""

    @property
    def span(self) -> Span:
        return self.audit.window


class Looked(Record):
    """The latest look, and what it hands to the next."""

    interim: Interim
    version: int
    broken: list[Span] = []
    """The days on which a feed was broken. Later looks leave them out."""
    harms: list[str] = []
    study: StandingStudy | None = None
    studied_on: date | None = None


class Watch(Record):
    """What is remembered between audits."""

    audited: ModelState | None = None
    """The state that the closed windows alone give."""
    rhythm: Rhythm = Rhythm()
    looked: Looked | None = None
    mark: str | None = None
    """While the source gives this mark, there is nothing new to look at."""


class Ledger:
    def __init__(self) -> None:
        self.watch = Watch()
        self.entries: dict[date, Entry] = {}
        self.checkpoints: dict[date, Checkpoint] = {}
        self.references: dict[int, StoredReference] = {}

    @property
    def state(self) -> ModelState | None:
        """As the closed windows left it in the last run."""
        return self.watch.audited

    def reference(self, version: int) -> StoredReference | None:
        return self.references.get(version)

    def checkpoint(self, start: date) -> Checkpoint:
        return self.checkpoints[start]

    def save(self, entry: Entry, checkpoint: Checkpoint) -> None:
        self.entries[entry.span.start], self.checkpoints[entry.span.start] = entry, checkpoint
