"""Write the guesses down as a commented configuration."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from detectors.core.arrays import Array, Floats
from monitor.audit.evidence.pools import AMPLE_EVENTS, ENOUGH_EVENTS
from monitor.config.source import SourceSettings
from monitor.config.values import toml_key, toml_value
from monitor.core.errors import InputError
from monitor.core.periods import WINDOWS_A_YEAR, Length, Span, period_index, periods
from monitor.jobs.starter import roles
from monitor.jobs.starter.columns import NUMBERING, Column
from monitor.jobs.starter.tables import join_exports, read_exports
from monitor.jobs.starter.targets import Entry, choose_target
from monitor.sources.times import row_times

_USUAL: tuple[Length, ...] = ("month", "quarter", "year")
_SHORT: tuple[Length, ...] = ("week", "day")
_COLUMN_KEYS = {"time", "label", "score", "patient", "event_time"}
# Beside these, a site is a part of the body.
_OF_A_LESION = {"stage", "tumour", "tumor", "histology", "wound", "fracture", "infection"}
_SITE, _MAX_SITES = {"hospital", "site", "facility", "clinic", "campus"}, 30
_LEFT_OUT = {"empty": "it is empty or never varies", "time": "another date", "identifier": "it may identify a patient"}
_LISTS = {"number": "numeric", "levels": "categorical", "text": "text"}


def choose_periods(times: Array, events: Floats) -> tuple[Length, Span]:
    """The shortest usual window with enough events; then a year or more as the reference, but at most half."""
    early, late = np.quantile(times[~np.isnat(times)].astype(np.int64), [0.02, 0.98])
    # Placeholders such as 1900-01-01 and 9999-12-31 lie far from the rest.
    real = np.abs(times.astype(np.int64) - (early + late) / 2) <= 1.5 * (late - early)
    times, events = times[real], events[real]
    first, last = times.min().item().date(), times.max().item().date()
    rarer = events == (np.nanmean(events) <= 0.5)
    spans = {length: list(periods(first, last, length)) for length in (*_USUAL, *_SHORT)}
    index = {length: period_index(times, of_length) for length, of_length in spans.items()}
    possible = [length for length in _USUAL if len(spans[length]) >= 4]
    filled = [length for length in possible if len(np.unique(index[length])) >= 0.9 * len(spans[length])]
    ample = [length for length in filled if rarer.sum() / len(spans[length]) >= ENOUGH_EVENTS]
    brief = [length for length in _SHORT if len(spans[length]) >= (4 if length == "week" else 2)]
    if not (choices := [*ample, *possible[::-1], *brief]):
        return "quarter", Span(start=first, end=last)  # One day's rows can only be validated.
    length = choices[0]
    running = np.cumsum(np.bincount(index[length], rarer, len(spans[length])))
    wanted = max(WINDOWS_A_YEAR[length], int(running.searchsorted(AMPLE_EVENTS)) + 1)
    return length, Span(start=first, end=spans[length][min(wanted, len(running) // 2) - 1].end)


def _reason_to_leave_out(column: Column, events: Floats, columns: Iterable[Column]) -> str | None:
    if column.doubt:
        return " ".join(str(column.doubt).split())
    if roles.is_output(column, columns):
        return "the model's own prediction"
    if roles.other_score(column):
        return "another score; to compare it in every window, list it under shadows"
    return _LEFT_OUT.get(column.kind) or roles.leak(column, events)


def _is_site(column: Column, others: Sequence[Column]) -> bool:
    if column.words == {"site"} and any(other.words & _OF_A_LESION for other in others):
        return False
    named = column.words & _SITE and column.words <= {*_SITE, *NUMBERING, "name", "code"}
    return bool(named) and column.kind == "levels" and len(column.levels) <= _MAX_SITES


def draft(paths: Sequence[Path], source_of: Callable[[Path], str], given: Mapping[str, str]) -> str:
    """`source_of` gives a path as the configuration names it. `given` holds the keys that the user named."""
    joined = join_exports(read_exports(paths, given), source_of)
    columns, time, source = joined.export.columns, joined.time, source_of(joined.export.pattern)
    unused = [f"{name}: {why}" for name, why in joined.unused.items()]
    time_format = joined.export.given.get("time_format")
    settings = SourceSettings(source=source, time=time, time_format=time_format)
    times = row_times(joined.export.table, settings)
    try:
        given = {key: roles.resolve(value, columns) if key in _COLUMN_KEYS else value for key, value in given.items()}
        export = joined.export = replace(joined.export, given={**joined.export.given, **given})
        target = choose_target(joined)
    except InputError as error:
        if not unused:
            raise
        raise InputError(f"{error} Not joined: {'; '.join(unused)}.") from None
    guessed = {key: value for key, value, _ in target.entries}
    if unused and "reviews" in guessed:
        raise InputError(f"No outcome was found. Not joined: {'; '.join(unused)}.")
    if "events" in joined.sections and "event_time" not in guessed:
        unused.append(f"{Path(joined.sections.pop('events')['source']).name}: no type of event in it is the outcome")

    patient = given.get("patient") or next((name for name in columns if columns[name].names_patient), None)
    repeating = (name for name in columns if columns[name].names_stay and not export.keys(name).dropna().is_unique)
    stay = joined.key if {"events", "measurements"} & set(joined.sections) else next(repeating, None)
    stay = None if stay == patient else stay
    if name_in_events := joined.sections.get("events", {}).pop("key", None):
        joined.sections["events"]["stay" if stay else "patient"] = name_in_events
    # A stay's event counts once, however often it was predicted.
    again = export.keys(stay).where(target.events == 1).duplicated().to_numpy() if stay else False
    window, reference = choose_periods(times, np.where(again & (target.events == 1), 0, target.events))

    others = [column for name, column in columns.items() if name not in (time, patient, stay, *target.used)]
    site = next((column.name for column in others if _is_site(column, others)), None)
    others, events = [column for column in others if column.name != site], target.events[export.sampled]
    left_out = {
        column.name: why for column in others if (why := _reason_to_leave_out(column, events, columns.values()))
    }
    kept = [column for column in others if column.name not in left_out]
    named = {patient, stay, site, *target.used, *(column.name for column in kept)}
    if "outcomes" in joined.sections and named.isdisjoint(joined.of_outcomes):
        unused.append(f"{Path(joined.sections.pop('outcomes')['source']).name}: none of its columns is needed")
    subgroups = [column.name for column in kept if column.kind == "levels" and column.words & roles.SUBGROUPS]
    entries: list[Entry] = [
        *((key, given.get(key), "") for key in ("sheet", "decimal")),
        ("time_format", time_format, "times are counted from 1970"),
        ("time", time, "when the prediction was made"),
        ("patient", patient, "rows of one patient are not independent"),
        ("stay", stay, "it joins a stay's rows"),
        ("site", site, "each is checked against its own reference"),
        *target.entries,
        *((key, [c.name for c in kept if c.kind == kind] or None, "from the values") for kind, key in _LISTS.items()),
        ("subgroups", subgroups or None, "each group is judged apart"),
        ("reference", reference.model_dump(), "the model worked then, and was not fitted to those rows"),
        ("window", window, "from the number of events"),
    ]
    name = re.sub(r"\W+", "_", export.pattern.name.partition(".")[0]).strip("_")[:80] or "model"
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
        *(["", "# Files that are not used:"] if unused else []),
        *(f"#   {' '.join(line.split())}" for line in unused),
    ]
    for section, keys in joined.sections.items():
        lines += ["", f"[models.{toml_key(name)}.{section}]  # guess"]
        lines += [f"{key} = {toml_value(value)}" for key, value in keys.items()]
    return "\n".join(lines) + "\n"
