"""Send the outbox through Apprise. A message is marked as sent only after it was, so it arrives at least once."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

import sqlalchemy as sa

from monitor.alerts.failures import back_off, unless_future
from monitor.config import Config
from monitor.config.schedule import ALERT_URLS
from monitor.core.errors import InputError
from monitor.core.logs import log
from monitor.core.secrets import optional_secret, secret
from monitor.store import Store, outbox
from monitor.store.store import Busy

# News of an incident that ended this long ago, and that nobody was ever set up to hear, is not sent.
_STALE = timedelta(days=7)
# Chat services act on these: <!channel>, @everyone, [text](link). A level's name must stay text.
_INERT = str.maketrans({"<": "\u2039", ">": "\u203a", "@": "\uff20", "[": "(", "]": ")"})


def destinations(variables: Sequence[str]) -> dict[str, str]:
    """Apprise URLs, under names that are safe to store and to log."""
    found: dict[str, str] = {}
    for variable in variables:
        urls = optional_secret(variable) if variable == ALERT_URLS else secret(variable)
        found |= {f"{variable}#{number}": url for number, url in enumerate((urls or "").split(), 1)}
    return found


def all_destinations(config: Config) -> dict[str, str]:
    return destinations(sorted({name for model in config.models.values() for name in model.schedule.alert_urls_env}))


def check_destinations(config: Config) -> None:
    for name, url in all_destinations(config).items():
        if not _apprise().add(url):
            raise InputError(f"{name} is not a URL that Apprise knows. Divide several URLs with spaces or new lines.")


def _apprise() -> Any:
    import apprise

    logging.getLogger("apprise").disabled = True  # Its messages hold URLs, and so their secrets.
    logging.getLogger("urllib3").setLevel(logging.CRITICAL)
    return apprise.Apprise(asset=apprise.AppriseAsset(image_url_mask="", image_url_logo="", app_id="driftrounds"))


def send(url: str, title: str, body: str, link: str, severity: str = "info") -> bool:
    sender = _apprise()
    text = body.translate(_INERT).replace("://", ": //") + f"\nEvidence: {link}"
    return bool(sender.add(url) and sender.notify(text, title, notify_type=severity, body_format="text"))


def _targets(config: Config, connection: sa.Connection, message: outbox.Queued) -> dict[str, str]:
    """A model that has left the configuration is reported to those who heard of its incident, or else by default."""
    if model := config.models.get(message.model):
        return destinations(model.schedule.alert_urls_env)
    variables = {name.rpartition("#")[0] for name in outbox.reached(connection, message.incident)}
    return destinations(sorted(filter(optional_secret, variables)) or [ALERT_URLS])


def deliver(
    config: Config,
    store: Store,
    stopping: Callable[[], bool] = lambda: False,
    clock: Callable[[], datetime] = lambda: datetime.now(UTC),
) -> None:
    """Try each message that is due. A dead receiver holds up only its own messages, and keeps their order."""
    if not all_destinations(config) or not outbox.pending(store):
        return
    with suppress(Busy), store.lock("outbox", wait=False) as connection:
        blocked: set[str] = set()
        for message in outbox.queued(connection):
            now, targets = clock(), _targets(config, connection, message)
            long_over = message.resolved_at and now - message.resolved_at > _STALE
            if long_over and not message.attempts and not outbox.reached(connection, message.incident):
                targets = {}
            done = message.delivered_to.split()
            waiting = [name for name in targets if name not in done]
            last = unless_future(message.last_attempt, now)
            resting = last is not None and now < last + back_off(config.service.retry_after, message.attempts)
            tried = [] if resting or stopping() else [name for name in waiting if name not in blocked]
            for name in tried:
                link = config.service.public_url.rstrip("/") + message.path
                if sent := send(targets[name], message.title, message.body, link, message.severity):
                    done.append(name)
                log(
                    "alert sent" if sent else "alert not sent",
                    logging.INFO if sent else logging.WARNING,
                    to=name,
                    incident=message.incident,
                )
            blocked |= set(waiting) - set(done)
            if tried or not waiting:
                with store.transaction(connection):
                    outbox.record_attempt(connection, message, done, now, done=set(waiting) <= set(done))
