"""Who may read, who may act, and which requests are refused outright."""

import base64
import binascii
import hmac
import ipaddress
import os
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException

from monitor.config.service import ServiceSettings
from monitor.core.errors import InputError
from monitor.core.secrets import optional_secret

OPERATORS, VIEWERS = "DRIFTROUNDS_OPERATORS", "DRIFTROUNDS_VIEWERS"
# Long enough that guessing is hopeless, so no lock-out is needed.
MIN_TOKEN = 16
MAX_BODY_BYTES = 64 * 1024
_READING = {"GET", "HEAD"}


@dataclass(frozen=True)
class User:
    name: str | None
    """None on loopback without credentials."""
    operator: bool


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    return host == "localhost" or bool((address := _address(host)) and address.is_loopback)


def _read_users() -> dict[bytes, User]:
    users: dict[bytes, User] = {}
    for variable in (VIEWERS, OPERATORS):
        for entry in (optional_secret(variable) or "").replace(",", " ").split():
            name, _, token = entry.partition(":")
            if not name or len(token) < MIN_TOKEN or token.encode() in users:
                raise InputError(
                    f"Each entry of {variable} must be name:token, with a unique token of {MIN_TOKEN}+ characters."
                )
            users[token.encode()] = User(name, operator=variable == OPERATORS)
    return users


class Access:
    def __init__(self, settings: ServiceSettings, host: str) -> None:
        self._users = _read_users()
        self._public = urlsplit(settings.public_url.lower())
        named = [*settings.allowed_hosts, *os.environ.get("DRIFTROUNDS_ALLOWED_HOSTS", "").replace(",", " ").split()]
        self._hosts = {name.lower() for name in [*named, self._public.hostname or "", host]}
        # A proxy in front of loopback exposes the service just as another address does.
        if not self._users and not all(is_loopback(name) for name in self._hosts):
            raise InputError(
                f"Serving beyond this machine needs credentials. Set {OPERATORS} or {VIEWERS} to entries of name:token."
            )

    def _check_host(self, headers: Headers) -> None:
        """A foreign name may be a rebinding attack. A bare address cannot be, and Prometheus often scrapes one."""
        try:
            host = urlsplit(f"//{headers.get('host', '')}").hostname or ""
        except ValueError:
            host = ""
        if not (is_loopback(host) or host in self._hosts or (self._users and _address(host))):
            raise HTTPException(400, "This host name is not known. Add it to service.allowed_hosts.")

    def _check_write(self, headers: Headers) -> None:
        origin = headers.get("origin")
        same_origin = origin is None or origin.lower().partition("://")[2] in (
            headers.get("host", "").lower(),
            self._public.netloc,
        )
        if not same_origin or headers.get("sec-fetch-site", "none") not in ("same-origin", "none"):
            raise HTTPException(403, "A request from another site is refused.")
        length = headers.get("content-length", "0")
        if "transfer-encoding" in headers or not length.isdecimal() or int(length) > MAX_BODY_BYTES:
            raise HTTPException(413, f"A request needs a Content-Length of at most {MAX_BODY_BYTES} bytes.")

    def _identify(self, headers: Headers) -> User:
        if not self._users:
            return User(None, operator=True)
        scheme, _, value = headers.get("authorization", "").partition(" ")
        name, token = None, value.encode("latin-1") if scheme.lower() == "bearer" else b""
        if scheme.lower() == "basic":
            try:
                name, _, token = base64.b64decode(value.encode("latin-1")).partition(b":")
            except binascii.Error:
                token = b""
        for known, user in self._users.items():
            if hmac.compare_digest(known, token) and name in (None, str(user.name).encode()):
                return user
        raise HTTPException(
            401, "Credentials are needed.", {"WWW-Authenticate": 'Basic realm="driftrounds", charset="UTF-8"'}
        )

    def admit(self, method: str, headers: Headers) -> User:
        self._check_host(headers)
        user = self._identify(headers)
        if method not in _READING:
            self._check_write(headers)
            if not user.operator:
                raise HTTPException(403, "These credentials are read-only.")
        return user
