"""Where messages go, and sending one through Apprise in the form that its service takes."""

import logging
import re
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal

from monitor.config import Config
from monitor.config.schedule import ALERT_URLS
from monitor.core.errors import InputError
from monitor.core.secrets import optional_secret, secret

# "unanswered": the wait for a reply ran out, so the message may have arrived.
Outcome = Literal["sent", "failed", "unanswered"]

# Apprise's own 4 s are too few for a relay or a workflow. A URL's `rto` overrides this.
_REPLY_SECONDS = 30
# A comma divides URLs only where another begins: lists of recipients hold commas too.
_BETWEEN_URLS = re.compile(r"[,;]*\s[\s,;]*|[,;]+(?=\w+://|$)")
# Chat services act on these: <!channel>, @everyone, [text](link). A level's name must stay text.
_INERT = str.maketrans({"<": "\u2039", ">": "\u203a", "@": "\uff20", "[": "(", "]": ")"})
# Apprise's names for the key by which an incident service knows an incident.
_KEY_ARGUMENTS = ("dedup", "entity_id")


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


def _service(url: str, key: str | None) -> Any:
    """Apprise's plugin for a URL. An incident service is told the incident's key, and that success ends it."""
    apprise = _apprise()
    settings = {"overflow": "truncate", "rto": _REPLY_SECONDS} | apprise.plugins.url_to_dict(url)
    arguments = apprise.Apprise.instantiate(url).template_args
    for name in _KEY_ARGUMENTS:
        if key and name in arguments and "map" in arguments.get("action", {}).get("values", ()):
            # A key from the URL would be shared by all incidents, and the first to end would resolve the others.
            settings[arguments[name].get("alias_of", name)] = key
            settings["action"] = settings.get("action") or "map"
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


def send(url: str, title: str, body: str, link: str, severity: str = "info", key: str | None = None) -> Outcome:
    service, sender = _service(url, key), _apprise().Apprise()
    text, ending = body.translate(_INERT).replace("://", ": //"), f"\nEvidence: {link}"
    if service.overflow_mode == "truncate":
        shares_room = service.title_maxlen <= 0 or service.overflow_amalgamate_title
        text = _shortened(text, ending, service.body_maxlen - (len(f"{title}\r\n".encode()) if shares_room else 0))
    else:
        text += ending
    started = time.monotonic()
    if sender.add(service) and sender.notify(text, title, notify_type=severity, body_format="text"):
        return "sent"
    return "unanswered" if time.monotonic() - started >= service.socket_read_timeout else "failed"
