"""Standard five-field cron."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

_NICKNAMES = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}


def standard_cron(expression: str) -> str:
    expression = _NICKNAMES.get(expression.strip().lower(), expression)
    hint = 'is not standard cron: minute, hour, day, month and weekday, such as "0 6 1 2 *"'
    if len(expression.split()) != 5:
        raise ValueError(hint)
    try:
        next_fire(expression, "UTC", datetime.now(UTC))
    except (CronSimError, StopIteration) as error:
        raise ValueError(f"{hint} ({error or 'it never fires'})") from None
    return expression


def next_fire(expression: str, timezone: str, after: datetime) -> datetime:
    fires = CronSim(expression, after.astimezone(ZoneInfo(timezone)))
    # In the hour that repeats when clocks go back, the next wall-clock match can lie in the past.
    return next(moment for fire in fires if (moment := fire.astimezone(UTC)) > after)
