"""Work out which export holds the predictions, and how each of the others joins it."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, takewhile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from detectors.core.arrays import Array
from detectors.core.disclosure import MIN_PATIENTS
from detectors.core.segment import level_key
from monitor.core.errors import InputError
from monitor.jobs.starter import roles
from monitor.jobs.starter.columns import Column, profile
from monitor.prepare.parsing.numbers import NumberStyle
from monitor.prepare.parsing.words import is_yes_or_no, with_synonyms
from monitor.sources.files.formats import matching_files, read_files
from monitor.sources.table import RawTable, Request, header_key
from monitor.sources.times import read_times

# Enough to tell what a column holds.
_ROWS_PROFILED = 30_000
_TYPE = {"type", "event", "kind", "variable", "test", "item", "component", "measure", "analyte"}
_VALUE = {"value", "valuenum", "result"}
_MAX_VARIABLES = 40


@dataclass(frozen=True)
class Export:
    pattern: Path
    table: RawTable
    given: Mapping[str, str]
    columns: dict[str, Column]
    """Profiled on the `sampled` rows."""

    @classmethod
    def of(cls, pattern: Path, table: RawTable, given: Mapping[str, str]) -> "Export":
        names, sample = table.data.column_names, table.take(_sampled(len(table)))
        style = NumberStyle(names, given.get("decimal"))
        return cls(pattern, table, given, {n: profile(sample, n, style, given.get("time_format")) for n in names})

    @property
    def sampled(self) -> Array:
        return _sampled(len(self.table))

    @property
    def has_only_unix_times(self) -> bool:
        columns = self.columns.values()
        return any(column.counts_from_1970 for column in columns) and all(column.kind != "time" for column in columns)

    def named(self, name: str) -> str | None:
        """Its own spelling of a column's name."""
        return next((column for column in self.columns if header_key(column) == header_key(name)), None)

    def counterpart(self, column: Column) -> str | None:
        """Its column for another export's identifier: of the same name, nested or not, or else its patient."""
        leaf = header_key(column.name.rpartition(".")[2])
        nested = (name for name in self.columns if header_key(name.rpartition(".")[2]) == leaf != "id")
        patients = (name for name, other in self.columns.items() if other.names_patient and column.names_patient)
        return self.named(column.name) or next(chain(nested, patients), None)

    def keys(self, name: str) -> pd.Series:
        """A column's values, written alike whatever their type."""
        if self.columns[name].kind == "time":
            return pd.Series(self.times(name))
        codes, texts = self.table.distinct(name)
        if self.columns[name].kind == "identifier":  # As the join will, it overlooks lost zeros.
            texts = [re.sub(r"^0+(?=\d+$)", "", text) for text in texts]
        return pd.Series(np.array([level_key(text) or None for text in texts], object)[codes])

    def times(self, name: str) -> Array:
        return read_times(self.table, name, "UTC", self.given.get("time_format"))


def _sampled(size: int) -> Array:
    return np.unique(np.linspace(0, size - 1, _ROWS_PROFILED).astype(np.intp))


def _read(path: Path, given: Mapping[str, str]) -> RawTable:
    table = read_files(str(path), Path(), Request(sheet=given.get("sheet")))
    if not len(table) or not table.data.num_columns:
        raise InputError(f"{path.name} has no rows under a header.")
    if any(re.fullmatch(r"[\d\s:T/.-]*\d[/.-]\d[\d\s:T/.-]*", name) for name in table.data.column_names):
        raise InputError(f"The first row of {path.name} looks like data. Add a header that names the columns.")
    return table


def _common_start(texts: Sequence[str]) -> str:
    """What the texts begin with, short of a number or a date that only starts alike."""
    alike = takewhile(lambda letters: len(set(letters)) == 1, zip(*texts, strict=False))
    return "".join(letters[0] for letters in alike).rstrip("0123456789-")


def _glob_of(paths: Sequence[Path]) -> Path:
    """A pattern for the parts of one table, which also takes in next month's."""
    names = [str(path) for path in paths]
    start = _common_start(names)
    end = _common_start([name[len(start) :][::-1] for name in names])[::-1]
    if set(matching_files(f"{start}*{end}", Path())) != set(paths):
        raise InputError(
            f"{paths[0].name} and {paths[1].name} have the same columns, but no pattern names just such files. "
            "Put them in a folder of their own, or pass a quoted pattern."
        )
    return Path(f"{start}*{end}")


def read_exports(paths: Sequence[Path], given: Mapping[str, str]) -> list[Export]:
    """Files with the same columns are parts of one export."""
    tables, alike = {path: _read(path, given) for path in paths}, dict[frozenset[str], list[Path]]()
    for path, table in tables.items():
        alike.setdefault(frozenset(map(header_key, table.data.column_names)), []).append(path)
    patterns = [parts[0] if len(parts) == 1 else _glob_of(parts) for parts in alike.values()]
    exports = [
        Export.of(pattern, tables[pattern] if pattern in tables else _read(pattern, given), given)
        for pattern in patterns
    ]
    if "time_format" not in given and any(export.has_only_unix_times for export in exports):
        return [Export.of(export.pattern, export.table, {**given, "time_format": "unix"}) for export in exports]
    return exports


def _holds_predictions(export: Export) -> tuple[object, ...]:
    scores = [(roles.score_type(column), bool(column.words & roles.SCORE)) for column in export.columns.values()]
    return (
        bool("score" in export.given and export.named(export.given["score"])),
        any(column.kind == "time" for column in export.columns.values()),
        max((2 * named + (kind == "probability") for kind, named in scores if kind), default=0),
        len(export.table),
    )


@dataclass
class Joined:
    """The predictions, with the columns that the other exports give them."""

    export: Export
    time: str
    sections: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The configuration's tables, by name."""
    of_outcomes: list[str] = field(default_factory=list)
    """The columns that the table of outcomes gives."""
    key: str | None = None
    """The column by which the long tables join."""
    unused: dict[str, str] = field(default_factory=dict)
    """Why each file that is left out is."""

    def _add(self, columns: Mapping[str, Any]) -> None:
        export, data = self.export, self.export.table.data
        for name, values in columns.items():
            data = data.append_column(name, values)
        added = Export.of(export.pattern, replace(export.table, data=data.select(list(columns))), export.given)
        self.export = replace(export, table=replace(export.table, data=data), columns=export.columns | added.columns)

    def _shared_keys(self, other: Export) -> dict[str, str]:
        """The identifiers that both have, with values in common, and the other's name for each. The finest is first."""
        shared = {
            name: theirs
            for name, column in self.export.columns.items()
            if column.kind == "identifier"
            and (theirs := other.counterpart(column))
            and self.export.keys(name).dropna().isin(other.keys(theirs).unique()).any()
        }
        return dict(sorted(shared.items(), key=lambda pair: -len(self.export.columns[pair[0]].levels)))

    def join(self, other: Export, source: str) -> str | None:
        """Join an export, or say why not."""
        if not (shared := self._shared_keys(other)):
            return "it has no identifier in common with the predictions, by name and by value"
        rest = [column for name, column in other.columns.items() if name not in shared.values()]
        types = [c for c in rest if c.words & _TYPE and not c.numeric and c.kind != "time" and c.levels]
        times, values = [c for c in rest if c.kind == "time"], [c for c in rest if c.words & _VALUE]
        long = bool(types and times)
        if not (long and len(rest) <= 2 + len(values)) and (on := self._unique_key(other, shared)):
            return self._join_outcomes(other, source, on)
        if not long:
            return "its key repeats, and it has no columns for a type and a time"
        key = next((name for name in shared if name == self.key or not self.key), None)
        if key is None:
            return f"it lacks '{self.key}', by which another table joins"
        names = {"key": shared[key], "type": types[0].name, "time": times[0].name}
        # A value that is only ever 0 or 1 says whether an event happened.
        if measured := [column for column in values if len(column.levels) > 2]:
            return self._join_measurements(other, source, key, names | {"value": measured[0].name})
        flags = [column.name for column in values if is_yes_or_no(list(column.levels))]
        return self._join_events(other, source, key, names | ({"value": flags[0]} if flags else {}))

    def _unique_key(self, other: Export, shared: Mapping[str, str]) -> dict[str, str] | None:
        options = [{name: theirs} for name, theirs in shared.items()]
        if time := other.named(self.time):
            options += [option | {self.time: time} for option in options]
        for option in options:
            if not pd.DataFrame({name: other.keys(name) for name in option.values()}).dropna().duplicated().any():
                return option
        return None

    def _join_outcomes(self, other: Export, source: str, on: Mapping[str, str]) -> str | None:
        if "outcomes" in self.sections:
            return "only one table with a row for each key can be joined"
        theirs = (
            pd.DataFrame({name: other.keys(column) for name, column in on.items()}).dropna().reset_index(names=" row")
        )
        rows = pd.DataFrame({name: self.export.keys(name) for name in on}).merge(theirs, "left", list(on))[" row"]
        positions = pa.array(rows, pa.int64(), from_pandas=True)
        self.of_outcomes = [name for name in other.columns if not (self.export.named(name) or name in on.values())]
        self._add({name: other.table.data[name].take(positions) for name in self.of_outcomes})
        self.sections["outcomes"] = {"source": source, "on": list(on)}
        if any(header_key(name) != header_key(column) for name, column in on.items()):
            self.sections["outcomes"]["key"] = list(on.values())
        return None

    def _common_types(self, other: Export, names: Mapping[str, str]) -> dict[str, str]:
        """The key and the spelling of each type that enough patients have, the commonest first."""
        (codes, texts), types = other.table.distinct(names["type"]), other.keys(names["type"])
        counts = other.keys(names["key"]).groupby(types).nunique().sort_values(ascending=False, kind="stable")
        spelt = {level_key(texts[code]): texts[code] for code in np.unique(codes)}
        return {key: spelt[key] for key in counts.index[counts >= MIN_PATIENTS][:_MAX_VARIABLES]}

    def _join_measurements(self, other: Export, source: str, key: str, names: Mapping[str, str]) -> str | None:
        if "measurements" in self.sections or self.export.columns[key].names_patient:
            return "only one table of measurements can be joined, and only by a stay"
        if not (variables := sorted(self._common_types(other, names).values())):
            return "too few patients have any one variable"
        keys = {"source": source, "time": names["time"], "variable": names["type"], "value": names["value"]}
        keys |= {} if other.named(key) else {"stay": names["key"]}
        self.sections["measurements"], self.key = keys | {"variables": variables, "look_back": "24h"}, key
        return None

    def _join_events(self, other: Export, source: str, key: str, names: Mapping[str, str]) -> str | None:
        if "events" in self.sections:
            return "only one table of events can be joined"
        types = {kind: name for kind, name in self._common_types(other, names).items() if not self.export.named(name)}
        if not types:
            return "too few patients have any one type of event"
        events = pd.DataFrame({role: other.keys(name) for role, name in names.items()}).dropna().sort_values("time")
        if "value" in names:
            events = events[~events["value"].map(level_key).isin(with_synonyms(["no"]))]
        rows = pd.DataFrame({"key": self.export.keys(key), "at": self.export.times(self.time)})

        def times_of(of_type: pd.DataFrame) -> pd.Series:
            if not self.export.columns[key].names_patient:
                return of_type.groupby("key")["time"].first().reindex(rows["key"])
            known = rows.dropna().sort_values("at")
            found = pd.merge_asof(known, of_type, left_on="at", right_on="time", by="key", direction="forward")
            return found["time"].set_axis(known.index).reindex(rows.index)

        self._add({name: pa.array(times_of(events[events["type"] == kind])) for kind, name in types.items()})
        named = {role: name for role, name in names.items() if role != "key" or not other.named(key)}
        self.sections["events"] = {"source": source} | named
        self.key = key
        return None


def join_exports(exports: Sequence[Export], source_of: Callable[[Path], str]) -> Joined:
    main = max(exports, key=_holds_predictions)
    time = roles.resolve(main.given["time"], main.columns) if "time" in main.given else None
    joined = Joined(main, time or roles.choose_time(list(main.columns.values())).name)

    def has_outcome(export: Export) -> bool:
        named = "label" in export.given and export.named(export.given["label"])
        return bool(named) or any(column.words & roles.OUTCOME for column in export.columns.values())

    for other in sorted((export for export in exports if export is not main), key=has_outcome, reverse=True):
        if why := joined.join(other, source_of(other.pattern)):
            joined.unused[other.pattern.name] = why
    return joined
