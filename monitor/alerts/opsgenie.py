"""Opsgenie's alert API, which Jira Service Management shares.

Apprise can create an alert there. But it closes one, or adds a note, only by a request's id that it has itself kept.
Without one it sends nothing and reports success. So those two requests are made here, by the alert's alias.
"""

from typing import Any, Literal

# Any other action might send nothing. Without `batch` each responder gets a request, and all but the first are repeats.
SETTINGS = {"action": "new", "batch": True}


def endpoint(service: Any) -> str | None:
    """Where an Apprise plugin creates alerts, if it is one of these two."""
    from apprise.plugins import jira, opsgenie

    regions = {"opsgenie": opsgenie.OPSGENIE_API_LOOKUP, "jira": jira.JIRA_API_LOOKUP}
    for scheme, urls in regions.items():
        if service.secure_protocol == scheme:
            return str(urls[service.region_name])
    return None


def act(service: Any, action: Literal["close", "notes"], note: str) -> bool:
    """Close the alert with the plugin's alias, or add a note to it. True if the request was accepted."""
    import requests

    try:
        reply = requests.post(
            f"{endpoint(service)}/{service.alias}/{action}",
            params={"identifierType": "alias"},
            json={"source": service.app_id, "note": note} | ({"user": service.user} if service.user else {}),
            headers={"Authorization": f"GenieKey {service.apikey}"},
            verify=service.verify_certificate,
            timeout=service.request_timeout,
            allow_redirects=False,
        )
    except requests.RequestException:
        return False
    return reply.status_code in (200, 202)
