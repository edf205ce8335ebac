"""Write the guesses down as a commented configuration."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from monitor.config.source import SourceSettings
from monitor.config.writing import toml_key, toml_value
from monitor.core.errors import InputError, suggestion
from monitor.jobs.starter import roles
from monitor.jobs.starter.columns import Column, profile
from monitor.jobs.starter.plan import choose_periods
from monitor.prepare.numbers import NumberStyle
from monitor.prepare.words import count_values, negative_among, read_yes_no
from monitor.sources.files import read_files
from monitor.sources.table import RawTable, Request, header_key
from monitor.sources.times import row_times

# Enough to tell what a column holds.
_ROWS_PROFILED = 30_000
_LEFT_OUT = {"empty": "it is empty or never varies", "time": "another date", "identifier": "it may identify a patient"}
_LISTS = {"number": "numeric", "levels": "categorical", "text": "text"}


def _resolve(given: Mapping[str, str], table: RawTable) -> dict[str, str]:
    names = {header_key(name): name for name in table.data.column_names}
    resolved = dict(given)
    for key in {"time", "label", "score", "patient"} & set(given):
        if header_key(given[key]) not in names:
            raise InputError(f"There is no column '{given[key]}'.{suggestion(given[key], names.values())}")
        resolved[key] = names[header_key(given[key])]
    return resolved


def _reason_to_leave_out(column: Column, outcome: roles.Outcome) -> str | None:
    if column.doubt:
        return " ".join(str(column.doubt).split())
    if roles.other_score(column):
        return "another score; to compare it in every window, list it under shadows"
    return _LEFT_OUT.get(column.kind) or roles.leak(column, outcome.events)


def _threshold(score: Column, kind: str | None, event_rate: float) -> float:
    return float(f"{np.nanquantile(score.values, 1 - event_rate) if kind == 'points' else event_rate:.2g}")


def draft(path: Path, source: str, given: Mapping[str, str]) -> str:
    """`given` holds the keys that the user named."""
    table = read_files(str(path), Path(), Request(sheet=given.get("sheet")))
    if not len(table) or not table.data.num_columns:
        raise InputError(f"{path.name} has no rows under a header.")
    if any(re.fullmatch(r"[\d\s:T/.-]*\d[/.-]\d[\d\s:T/.-]*", name) for name in table.data.column_names):
        raise InputError(f"The first row of {path.name} looks like data. Add a header that names the columns.")
    given, names, form = _resolve(given, table), table.data.column_names, given.get("time_format")
    sample = table.take(np.unique(np.linspace(0, len(table) - 1, _ROWS_PROFILED).astype(np.intp)))
    style = NumberStyle(names, given.get("decimal"))
    columns = {name: profile(sample, name, style, form) for name in names}
    time = given.get("time") or roles.choose_time(list(columns.values())).name
    times = row_times(table, SourceSettings(source=source, time=time, time_format=form))
    outcome, score = roles.choose_pair(columns, given)
    label, kind = outcome.column.name, roles.score_type(score)
    patient = given.get("patient") or next((name for name in names if columns[name].names_patient), None)
    positive, unknown = outcome.settings.get("positive"), outcome.settings.get("missing", [])
    named = [positive] if positive else []
    events = read_yes_no(
        table,
        label,
        named,
        negative_among(count_values(table, label), named, unknown),
        missing=unknown,
        blank=0.0 if "blank_label" in outcome.settings else np.nan,
    )
    window, reference = choose_periods(times, events)

    others = [column for name, column in columns.items() if name not in (time, label, score.name, patient)]
    left_out = {column.name: why for column in others if (why := _reason_to_leave_out(column, outcome))}
    kept = [column for column in others if column.name not in left_out]
    subgroups = [column.name for column in kept if column.kind == "levels" and column.words & roles.SUBGROUPS]
    entries: list[tuple[str, Any, str]] = [
        *((key, given.get(key), "") for key in ("sheet", "time_format", "decimal")),
        ("time", time, "when the prediction was made"),
        ("patient", patient, "rows of one patient are not independent"),
        ("label", label, "the outcome"),
        ("positive", positive, "the value that means the event happened"),
        ("missing", unknown or None, "outcomes that are not known"),
        ("blank_label", outcome.settings.get("blank_label"), "an empty cell means no event"),
        ("label_delay", roles.delay_in(label, score.name) or "30d", "the time until every outcome is known"),
        ("score", score.name, "the model's output"),
        ("score_type", kind if kind in ("percent", "points") else None, "its scale"),
        (
            "threshold",
            None if kind == "flag" else _threshold(score, kind, float(np.nanmean(events))),
            "set it to the lowest score that flags a patient",
        ),
        *((key, [c.name for c in kept if c.kind == own] or None, "from the values") for own, key in _LISTS.items()),
        ("subgroups", subgroups or None, "each group is judged apart"),
        ("reference", reference.model_dump(), "the model worked then, and was not fitted to those rows"),
        ("window", window, "from the number of events"),
    ]
    name = re.sub(r"\W+", "_", path.name.partition(".")[0]).strip("_")[:80] or "model"
    lines = [
        '# Check every line marked "guess", above all label_delay, threshold and reference.',
        f"[models.{toml_key(name)}]",
        f"source = {toml_value(source)}",
        *(
            f"{key} = {toml_value(value)}" + ("" if key in given else f"  # guess: {about}")
            for key, value, about in entries
            if value is not None
        ),
        *([] if patient else ['# patient = "..."  # none was found; it is needed if a patient can have several rows']),
        *(["", "# Left out. Add back any that is an input of the model:"] if left_out else []),
        *(f"#   {toml_value(name)}: {why}" for name, why in left_out.items()),
    ]
    return "\n".join(lines) + "\n"
