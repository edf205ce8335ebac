"""The kinds of value in the configuration."""

import json
import re
from datetime import date, timedelta
from typing import Annotated, Any
from zoneinfo import available_timezones

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from monitor.core.errors import suggestion

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def _duration(value: Any) -> timedelta:
    if isinstance(value, timedelta):
        return value
    if not (match := re.fullmatch(r"(\d{1,5}) ?([smhdw])", str(value).strip())):
        raise ValueError('needs a whole number and a unit (s, m, h, d or w), such as "30d" or "48h"')
    return timedelta(**{_UNITS[match[2]]: int(match[1])})


def _text(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) else str(value) if isinstance(value, int | float) else value


def _function_name(name: str) -> str:
    if not re.fullmatch(r".+:[A-Za-z_]\w*", name):
        raise ValueError('must name a file or module and a function, such as "training.py:train"')
    return name


def _expand(columns: Any) -> Any:
    """As a shell would: "e{0..2}" is e0, e1 and e2."""
    if not isinstance(columns, str):
        return columns
    if not (match := re.fullmatch(r"(.*)\{(\d{1,4})\.\.(\d{1,4})\}(.*)", columns)):
        raise ValueError('must list its columns, or give a range such as "dim_{0..63}"')
    numbers = range(int(match[2]), int(match[3]) + 1)
    return [f"{match[1]}{number:0{len(match[2])}}{match[4]}" for number in numbers]


def _zone(name: str) -> str:
    if name != "UTC" and name not in available_timezones():
        raise ValueError(f'is not a time zone, such as "Europe/London".{suggestion(name, available_timezones())}')
    return name


ColumnsByOutcome = str | dict[str, str]
Zone = Annotated[str, AfterValidator(_zone)]
Duration = Annotated[timedelta, BeforeValidator(_duration)]
Value = Annotated[str, BeforeValidator(_text)]
Values = Annotated[list[Value], BeforeValidator(lambda value: value if isinstance(value, list) else [value])]
Function = Annotated[str, AfterValidator(_function_name)]
Positive = Annotated[float, Field(gt=0)]
Columns = Annotated[list[str], BeforeValidator(_expand), Field(min_length=2)]
Drop = Annotated[float, Field(gt=0, lt=1)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def listed(columns: ColumnsByOutcome | None) -> list[str]:
    return list(columns.values()) if isinstance(columns, dict) else [columns] if columns else []


# Python values as TOML.


def toml_key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else toml_value(name)


def toml_value(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{toml_key(key)} = {toml_value(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(toml_value, value)) + "]"
    # JSON's strings, numbers and booleans are TOML's too, save that TOML escapes DEL.
    return str(value) if isinstance(value, date) else json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")
