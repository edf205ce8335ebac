"""Send the outbox through Apprise. A message is marked as sent only after it was, so it arrives at least once."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

import sqlalchemy as sa

from monitor.alerts.failures import back_off
from monitor.config import Config
from monitor.config.schedule import ALERT_URLS
from monitor.core.errors import InputError
from monitor.core.logs import log
from monitor.core.secrets import optional_secret, secret
from monitor.store import Store
from monitor.store.store import Busy
from monitor.store.tables import incidents, outbox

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


def pending(store: Store) -> int:
    with store.connect() as connection:
        return int(connection.scalar(sa.select(sa.func.count()).where(outbox.c.done_at.is_(None))) or 0)


def deliver(config: Config, store: Store, stopping: Callable[[], bool] = lambda: False) -> None:
    """Try each message that is due. A dead receiver holds up only its own messages, and keeps their order."""
    if not all_destinations(config) or not pending(store):
        return
    with suppress(Busy), store.lock("outbox", wait=False) as connection:
        query = sa.select(outbox, incidents.c.model, incidents.c.resolved_at).join(incidents)
        blocked: set[str] = set()
        for message in connection.execute(query.where(outbox.c.done_at.is_(None)).order_by(outbox.c.id)).all():
            now, model = datetime.now(UTC), config.models.get(message.model)
            targets = destinations(model.schedule.alert_urls_env if model else [ALERT_URLS])
            if not message.attempts and message.resolved_at and now - message.resolved_at > _STALE:
                targets = {}
            done = message.delivered_to.split()
            waiting = [name for name in targets if name not in done]
            resting = now < (message.last_attempt or now) + back_off(config.service.retry_after, message.attempts)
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
                finished = now if set(waiting) <= set(done) else None
                update = outbox.update().where(outbox.c.id == message.id)
                with store.transaction(connection):
                    connection.execute(
                        update.values(
                            delivered_to=" ".join(done),
                            attempts=message.attempts + 1,
                            last_attempt=now,
                            done_at=finished,
                        )
                    )
