"""Where messages go, and sending one through Apprise in the form that its service takes."""

import logging
import re
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal

from monitor.alerts import opsgenie
from monitor.config import Config
from monitor.config.schedule import ALERT_URLS
from monitor.core.errors import InputError
from monitor.core.printable import one_line, printable
from monitor.core.secrets import optional_secret, secret
from monitor.store.outbox import Stage

# "unanswered": the wait for a reply ran out, so the message may have arrived.
Outcome = Literal["sent", "failed", "unanswered"]

# Apprise's own 4 s are too few for a relay or a workflow. A URL's `rto` overrides this.
_REPLY_SECONDS = 30
# A comma divides URLs only where another begins: lists of recipients hold commas too.
_BETWEEN_URLS = re.compile(r"[,;]*\s[\s,;]*|[,;]+(?=\w+://|$)")
# Chat services act on these: <!channel>, @everyone, [text](link). A level's name must stay text.
_INERT = str.maketrans({"<": "\u2039", ">": "\u203a", "@": "\uff20", "[": "(", "]": ")"})
# Apprise's names for the key by which an incident service knows an incident.
_KEY_ARGUMENTS = ("dedup", "entity_id", "alias")
# And for the action that ends one.
_ENDING_ACTIONS = ("resolve", "close")


@dataclass
class Destinations:
    urls: dict[str, str] = field(default_factory=dict)
    """The usable Apprise URLs, under names that are safe to store and to log."""
    problems: list[str] = field(default_factory=list)
    """Why others cannot be used."""

    def __bool__(self) -> bool:
        return bool(self.urls or self.problems)


def destinations(variables: Iterable[str]) -> Destinations:
    found = Destinations()
    for variable in variables:
        try:
            text = optional_secret(variable) if variable == ALERT_URLS else secret(variable)
        except InputError as error:
            found.problems.append(str(error))
            continue
        urls = list(filter(None, _BETWEEN_URLS.split(text or "")))
        if not urls and variable != ALERT_URLS:
            found.problems.append(f"{variable} holds no URL.")
        for number, url in enumerate(urls, 1):
            if _is_known(url):
                found.urls[f"{variable}#{number}"] = url
            else:
                found.problems.append(f"{variable}#{number} is not a URL that Apprise knows.")
    return found


def all_destinations(config: Config) -> Destinations:
    return destinations(sorted({name for model in config.models.values() for name in model.schedule.alert_urls_env}))


def problems_by_model(config: Config) -> dict[str, list[str]]:
    """For each model, why any of its destinations cannot be used."""
    return {name: destinations(model.schedule.alert_urls_env).problems for name, model in config.models.items()}


def _apprise() -> Any:
    import apprise

    logging.getLogger("apprise").disabled = True  # Its messages hold URLs, and so their secrets.
    logging.getLogger("urllib3").setLevel(logging.CRITICAL)
    return apprise


@lru_cache(maxsize=1024)
def _is_known(url: str) -> bool:
    try:
        return _apprise().Apprise.instantiate(url) is not None
    except Exception:  # Some plugins raise while they parse.
        return False


def _service(url: str, key: str | None, stage: Stage) -> Any:
    """Apprise's plugin for a URL. An incident service is told the incident's key, and whether this ends it."""
    apprise = _apprise()
    settings = {"overflow": "truncate", "rto": _REPLY_SECONDS} | apprise.plugins.url_to_dict(url)
    plugin = apprise.Apprise.instantiate(url)
    arguments = plugin.template_args
    actions = arguments.get("action", {}).get("values", ())
    for name in _KEY_ARGUMENTS:
        if key and name in arguments and "map" in actions:
            # A key from the URL would be shared by all incidents, and the first to end would resolve the others.
            settings[arguments[name].get("alias_of", name)] = key
            ending = next((action for action in _ENDING_ACTIONS if action in actions), None)
            settings["action"] = (ending if stage == "ends" else settings.get("action")) or "map"
    if opsgenie.endpoint(plugin):
        settings |= opsgenie.SETTINGS
    asset = apprise.AppriseAsset(image_url_mask="", image_url_logo="", app_id="driftrounds")
    return apprise.Apprise.instantiate(settings, asset)


def _shortened(body: str, ending: str, room: int) -> str:
    """The body and its ending within `room` bytes. The last line, which says what to do, is the last to be cut."""
    if len((body + ending).encode()) <= room:
        return body + ending
    start, _, last = body.rpartition("\n")
    for head, tail in ((start, f"...\n{last}{ending}"), (body, f"...{ending}")):
        if (left := room - len(tail.encode())) > 0:
            return head.encode()[:left].decode(errors="ignore") + tail
    return ending.lstrip()


def _deliver(service: Any, title: str, text: str, severity: str, stage: Stage) -> bool:
    by_alias = stage != "opens" and opsgenie.endpoint(service)
    if by_alias and stage == "ends":
        return opsgenie.act(service, "close", f"{title}\n{text}")
    sender = _apprise().Apprise()
    if not (sender.add(service) and sender.notify(text, title, notify_type=severity, body_format="text")):
        return False
    # For an alert that is still open, that only raised its count.
    return opsgenie.act(service, "notes", f"{title}\n{text}") if by_alias else True


def send(
    url: str, title: str, body: str, link: str, severity: str = "info", key: str | None = None, stage: Stage = "opens"
) -> Outcome:
    service, title = _service(url, key, stage), one_line(title)
    text, ending = printable(body).translate(_INERT).replace("://", ": //"), f"\nEvidence: {one_line(link)}"
    if service.overflow_mode == "truncate":
        shares_room = service.title_maxlen <= 0 or service.overflow_amalgamate_title
        text = _shortened(text, ending, service.body_maxlen - (len(f"{title}\r\n".encode()) if shares_room else 0))
    else:
        text += ending
    started = time.monotonic()
    if _deliver(service, title, text, severity, stage):
        return "sent"
    return "unanswered" if time.monotonic() - started >= service.socket_read_timeout else "failed"
