"""The settings of the store and the service, which all models share."""

import re
from datetime import timedelta

from pydantic import Field

from monitor.config.values import (
    Duration,
    Section,
)


class StoreSettings(Section):
    url: str = "sqlite:///driftrounds.db"


class ServiceSettings(Section):
    public_url: str = Field("http://127.0.0.1:8000", pattern=r"^https?://[^/@\s]+/?$")
    allowed_hosts: list[str] = []
    workers: int = Field(2, ge=1, le=64)
    audit_timeout: Duration = Field(timedelta(hours=1), gt=timedelta(0))
    retry_after: Duration = Field(timedelta(minutes=1), gt=timedelta(0))

    def link(self, path: str = "") -> str:
        """A page's address. "Every interface" is a place to listen and not to visit, so loopback stands for it."""
        base = re.sub(r"//[0.]*(?=:|$)", "//127.0.0.1", self.public_url.rstrip("/"))
        return re.sub(r"//\[[0:]+\]", "//[::1]", base) + path
