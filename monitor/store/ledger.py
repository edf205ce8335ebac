"""One model's stored audits during a run. New ones are held back, to be committed together with the model's state."""

import zlib
from collections.abc import Collection, Mapping
from datetime import date, datetime

import sqlalchemy as sa

from monitor.audit.checkpoint import Checkpoint
from monitor.audit.ledger import Computed
from monitor.core.record import Audit
from monitor.prepare.history import Checksums
from monitor.store import Store, reading
from monitor.store.tables import audits, checksums, windows


class StoredLedger:
    def __init__(self, store: Store, model: str) -> None:
        self.store, self.model = store, model
        self._records: list[dict[str, object]] = []
        self._windows: list[dict[str, object]] = []
        with store.connect() as connection:
            known = sa.select(windows.c.start, windows.c.fingerprint).where(windows.c.model == model)
            self._fingerprints = {row.start: row.fingerprint for row in connection.execute(known)}
            marked = connection.execute(sa.select(checksums).where(checksums.c.model == model))
            self.checksums = Checksums({row.mark: row.checksum for row in marked})

    def fingerprints(self) -> Mapping[date, str]:
        return self._fingerprints

    def audit(self, start: date) -> Audit:
        audit = reading.audit(self.store, self.model, start)
        assert audit, "a window in the ledger has an audit"
        return audit

    def checkpoint(self, start: date) -> Checkpoint:
        with self.store.connect() as connection:
            query = sa.select(windows.c.checkpoint).where(windows.c.model == self.model, windows.c.start == start)
            return Checkpoint.model_validate_json(zlib.decompress(connection.execute(query).scalar_one()))

    def save(self, computed: Computed) -> Audit:
        start = computed.audit.window.start
        stored = reading.audit(self.store, self.model, start)
        revision = (stored.revision or 0) if stored else 0
        audit = computed.audit.model_copy(update={"revision": revision})
        if stored is None or stored.model_dump_json() != audit.model_dump_json():
            audit = audit.model_copy(update={"revision": (revision := revision + 1)})
            self._records.append({"start": start, "revision": revision, "record": audit.model_dump_json()})
        checkpoint = zlib.compress(computed.checkpoint.model_dump_json().encode())
        self._windows.append(
            {"start": start, "revision": revision, "fingerprint": computed.fingerprint, "checkpoint": checkpoint}
        )
        return audit

    def commit(self, connection: sa.Connection, current: Collection[date], moment: datetime) -> None:
        """Windows that are no longer current, as after a change of window length, keep their records."""
        stale = {row["start"] for row in self._windows} | (self._fingerprints.keys() - set(current))
        if stale:
            connection.execute(windows.delete().where(windows.c.model == self.model, windows.c.start.in_(stale)))
        if self._records:
            connection.execute(audits.insert().values(model=self.model, created_at=moment), self._records)
        if self._windows:
            connection.execute(windows.insert().values(model=self.model), self._windows)
        if self.checksums.used != self.checksums.known:
            connection.execute(checksums.delete().where(checksums.c.model == self.model))
            if used := [{"mark": mark, "checksum": checksum} for mark, checksum in self.checksums.used.items()]:
                connection.execute(checksums.insert().values(model=self.model), used)
