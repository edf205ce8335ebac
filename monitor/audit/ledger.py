"""What a run needs from the place where a model's audits are kept."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from typing import Protocol

from monitor.audit.checkpoint import Checkpoint
from monitor.core.record import Audit
from monitor.prepare.history import Checksums


@dataclass(frozen=True)
class Computed:
    audit: Audit
    fingerprint: str
    """Covers all that the audit depends on, earlier windows included."""
    checkpoint: Checkpoint


class Ledger(Protocol):
    """Where one model's audits are kept."""

    checksums: Checksums

    def fingerprints(self) -> Mapping[date, str]: ...

    def audit(self, start: date) -> Audit: ...

    def checkpoint(self, start: date) -> Checkpoint: ...

    def save(self, computed: Computed) -> Audit:
        """Returns the audit as it was kept."""


class MemoryLedger:
    def __init__(self) -> None:
        self._windows: dict[date, Computed] = {}
        self.checksums = Checksums()

    def fingerprints(self) -> Mapping[date, str]:
        return {start: computed.fingerprint for start, computed in self._windows.items()}

    def audit(self, start: date) -> Audit:
        return self._windows[start].audit

    def checkpoint(self, start: date) -> Checkpoint:
        return self._windows[start].checkpoint.snapshot()

    def save(self, computed: Computed) -> Audit:
        self._windows[computed.audit.window.start] = computed
        return computed.audit
