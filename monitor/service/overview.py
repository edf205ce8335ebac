"""Every model's state and schedule, read from the store and parsed only when it has changed."""

from datetime import UTC, datetime

from monitor.config import Config
from monitor.core.record import Record
from monitor.core.state import ModelState
from monitor.service.due import next_due
from monitor.store import Store, reading
from monitor.store.reading import Runs


class ModelStatus(Record):
    name: str
    owner: str | None
    state: ModelState | None
    """None until an audit has succeeded."""
    runs: Runs
    next_audit: datetime


class Overview:
    def __init__(self, config: Config, store: Store) -> None:
        self.config, self.store = config, store
        self._started = datetime.now(UTC)
        self._known: dict[str, ModelStatus] = {}

    def _status(self, name: str, runs: Runs) -> ModelStatus:
        known = self._known.get(name)
        if known is None or known.runs != runs:
            model, state = self.config.models[name], reading.state(self.store, name)
            due = next_due(self.config, model, runs, state.last_row if state else None) or self._started
            known = ModelStatus(name=name, owner=model.schedule.owner, state=state, runs=runs, next_audit=due)
            self._known[name] = known
        return known

    def all(self) -> list[ModelStatus]:
        runs = reading.runs(self.store)
        return [self._status(name, runs.get(name) or Runs()) for name in self.config.models]

    def one(self, name: str) -> ModelStatus:
        return self._status(name, reading.runs(self.store).get(name) or Runs())
