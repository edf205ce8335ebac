"""One model's stored record during a run. Changes are held back, to be committed together with the model's state."""

import zlib
from dataclasses import replace
from datetime import date, datetime

import sqlalchemy as sa

from monitor.audit.evidence.checkpoint import Checkpoint
from monitor.audit.history.ledger import Basis, Between, Entry, Ledger, StoredReference
from monitor.core.record import Audit, Record
from monitor.store import Store, reading
from monitor.store.legacy import basis_of
from monitor.store.tables import audits, models, references, windows


def _packed(record: Record) -> bytes:
    return zlib.compress(record.model_dump_json().encode(), 1)


def _says(audit: Audit) -> str:
    """What an audit says, whichever release of the product said it."""
    return audit.model_dump_json(exclude={"revision": True, "provenance": {"product"}})


class StoredLedger(Ledger):
    def __init__(self, store: Store, model: str) -> None:
        super().__init__()
        self.store, self.model = store, model
        watch = self._unpacked(sa.select(models.c.watch).filter_by(name=model))
        self.between = Between.model_validate_json(watch) if watch else Between(audited=reading.state(store, model))
        self._new: list[Audit] = []
        self._references: dict[int, StoredReference | None] = {}
        current = {audit.window.start: audit for audit in reading.current_audits(store, model)}
        query = sa.select(windows.c.start, windows.c.fingerprint, windows.c.basis).where(windows.c.model == model)
        with store.connect() as connection:
            for row in connection.execute(query):
                basis = Basis.model_validate_json(row.basis) if row.basis else basis_of(current[row.start])
                self.entries[row.start] = Entry(current[row.start], row.fingerprint, basis)
        self._stored = dict(self.entries)

    def _unpacked(self, query: sa.Select[bytes]) -> bytes | None:
        with self.store.connect() as connection:
            packed = connection.scalar(query)
        return zlib.decompress(packed) if packed else None

    def reference(self, version: int) -> StoredReference | None:
        if version not in self._references | self.references:
            query = sa.select(references.c.record).filter_by(model=self.model, version=version)
            self._references[version] = (
                StoredReference.model_validate_json(text) if (text := self._unpacked(query)) else None
            )
        return self.references.get(version) or self._references[version]

    def checkpoint(self, start: date) -> Checkpoint:
        query = sa.select(windows.c.checkpoint).filter_by(model=self.model, start=start)
        return self.checkpoints.get(start) or Checkpoint.model_validate_json(self._unpacked(query) or b"")

    def save(self, entry: Entry, checkpoint: Checkpoint) -> None:
        """Keep an audit, as a new revision if it says anything else than the newest one does."""
        audit = reading.audit(self.store, self.model, entry.span.start)
        if audit is None or _says(audit) != _says(entry.audit):
            audit = entry.audit.model_copy(update={"revision": (audit.revision or 0) + 1 if audit else 1})
            self._new.append(audit)
        super().save(replace(entry, audit=audit), checkpoint)

    def commit(self, connection: sa.Connection, moment: datetime) -> None:
        """Write what the run changed. A window that is no longer current keeps its revisions."""
        connection.execute(models.update().filter_by(name=self.model).values(watch=_packed(self.between)))
        if self._new:
            records = [
                {"start": a.window.start, "revision": a.revision, "record": a.model_dump_json()} for a in self._new
            ]
            connection.execute(audits.insert().values(model=self.model, created_at=moment), records)
        if stale := self._stored.keys() - self.entries.keys():
            connection.execute(windows.delete().where(windows.c.model == self.model, windows.c.start.in_(stale)))
        for start, entry in self.entries.items():
            values: dict[str, object] = (
                {"checkpoint": _packed(self.checkpoints[start])} if start in self.checkpoints else {}
            )
            if values or entry != self._stored[start]:
                basis = entry.basis.model_dump_json()
                values |= {"revision": entry.audit.revision, "fingerprint": entry.fingerprint, "basis": basis}
                key = {"model": self.model, "start": start}
                write = windows.update().filter_by(**key) if start in self._stored else windows.insert().values(key)
                connection.execute(write.values(values))
        for version, reference in self.references.items():
            connection.execute(references.delete().filter_by(model=self.model, version=version))
            connection.execute(references.insert().values(model=self.model, version=version, record=_packed(reference)))
