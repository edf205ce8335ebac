"""Send the outbox. Each destination has its own thread, lock and back-off, so that none waits for another."""

import hashlib
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from typing import TypeVar

import sqlalchemy as sa

from monitor.alerts.incidents import back_off, unless_future
from monitor.alerts.receivers import Destinations, all_destinations, destinations, send
from monitor.config import Config
from monitor.config.schedule import ALERT_URLS
from monitor.core.errors import InputError
from monitor.core.logs import log
from monitor.store import Store, outbox
from monitor.store.outbox import Queued, Tries
from monitor.store.store import Busy

# Work that its caller may stop waiting for.


Value = TypeVar("Value")


def in_background(task: Callable[[], Value]) -> Future[Value]:
    """Run a task in a thread that, unlike an executor's, does not keep the process from ending."""
    future: Future[Value] = Future()

    def run() -> None:
        try:
            future.set_result(task())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


# News of an incident that ended this long ago, and that nobody was ever set up to hear, is not sent.
_STALE = timedelta(days=7)
# A message that got no reply this often has probably arrived as often. It waits until the receiver answers another.
_MAX_UNANSWERED = 3


def check_destinations(config: Config) -> None:
    if problems := all_destinations(config).problems:
        raise InputError(" ".join(problems))


def _incident_key(message: Queued) -> str:
    """The same in all messages of an incident, and different in another store whose numbers are the same."""
    digest = hashlib.sha256(f"{message.model}/{message.opened_at.isoformat()}".encode()).hexdigest()
    return f"driftrounds-{message.incident}-{digest[:16]}"


class Courier:
    """Delivers in the background. An attempt is written before it is made, and a success only after."""

    def __init__(
        self,
        config: Config,
        store: Store,
        stopping: Callable[[], bool] = lambda: False,
        clock: Callable[[], datetime] = lambda: datetime.now(UTC),
    ) -> None:
        self.config, self.store, self.stopping, self.clock = config, store, stopping, clock
        self._rounds: dict[str, Future[None]] = {}

    def dispatch(self) -> None:
        """Start a round for each idle destination that has a message due. Raises what an earlier round raised."""
        ended = [self._rounds.pop(name) for name, future in list(self._rounds.items()) if future.done()]
        if all_destinations(self.config):
            with self.store.connect() as connection:
                for name, (url, messages) in self._waiting(connection).items():
                    if name not in self._rounds and any(self._is_due(message, name) for message in messages):
                        self._rounds[name] = in_background(partial(self._round, name, url))
        for future in ended:
            future.result()

    def wait(self, seconds: float | None = None) -> None:
        wait(list(self._rounds.values()), seconds)

    def finish(self) -> None:
        """Try all that is due, and wait for the outcome."""
        for _ in range(2):  # A destination that was busy with an earlier round may have newer messages.
            try:
                self.dispatch()
            finally:
                self.wait()

    def _variables(self, connection: sa.Connection, message: Queued) -> tuple[str, ...]:
        """A model that has left the configuration is reported to those who heard of its incident, or by default."""
        if model := self.config.models.get(message.model):
            return tuple(model.schedule.alert_urls_env)
        heard = {name.rpartition("#")[0] for name in outbox.reached(connection, message.incident)}
        return tuple(sorted(variable for variable in heard if destinations([variable]).urls)) or (ALERT_URLS,)

    def _waiting(self, connection: sa.Connection) -> dict[str, tuple[str, list[Queued]]]:
        """Each destination's URL and messages, oldest first. Messages that nobody is left to get are marked done."""
        found: dict[str, tuple[str, list[Queued]]] = {}
        now, lookup, done = self.clock(), cache(destinations), []
        for message in outbox.queued(connection):
            targets = lookup(self._variables(connection, message))
            long_over = message.resolved_at and now - message.resolved_at > _STALE
            if long_over and not message.attempts and not outbox.reached(connection, message.incident):
                targets = Destinations()
            names = [name for name in targets.urls if name not in message.delivered_to.split()]
            for name in names:
                found.setdefault(name, (targets.urls[name], []))[1].append(message)
            if not names and not targets.problems:
                done.append(message.id)
        if done:
            with self.store.transaction(connection):
                outbox.record_done(connection, done, now)
        return found

    def _is_due(self, message: Queued, name: str) -> bool:
        now, tries = self.clock(), message.tries.get(name, Tries())
        last = unless_future(tries.last_attempt, now)
        rested = last is None or now >= last + back_off(self.config.service.retry_after, tries.attempts)
        return rested and tries.unanswered < _MAX_UNANSWERED

    def _round(self, name: str, url: str) -> None:
        """Try a destination's messages in order. One that fails does not stop the next."""
        with suppress(Busy), self.store.lock(f"outbox/{name}", wait=False) as connection:
            _, messages = self._waiting(connection).get(name, (url, []))
            due = [message for message in messages if self._is_due(message, name)]
            held = [message for message in messages if message.tries.get(name, Tries()).unanswered >= _MAX_UNANSWERED]
            # An incident's earlier news gets another chance before its later news replaces it.
            incidents = {message.incident for message in due}
            chosen = [message for message in messages if message.incident in incidents and message not in held]
            told = {
                message.incident
                for message in chosen
                if not self.stopping() and self._try(connection, message, name, url)
            }
            for message in held:
                if told and message.incident not in told and not self.stopping():
                    self._try(connection, message, name, url)
            self._waiting(connection)

    def _try(self, connection: sa.Connection, message: Queued, name: str, url: str) -> bool:
        # If this cannot be written, as on a full disk, nothing is sent: it would be sent again on every tick.
        with self.store.transaction(connection):
            outbox.record_attempt(connection, message.id, name, self.clock())
        link = self.config.service.link(message.path)
        outcome = send(url, message.title, message.body, link, message.severity, _incident_key(message), message.stage)
        if outcome == "sent":
            log("alert sent", to=name, incident=message.incident)
            with self.store.transaction(connection):
                outbox.record_delivery(connection, message, name)
            return True
        log("alert not sent", logging.WARNING, to=name, incident=message.incident, outcome=outcome)
        if outcome == "unanswered":
            with self.store.transaction(connection):
                outbox.record_silence(connection, message.id, name)
        return False
