"""Synthetic inputs that could be misread in silence. Each gives the right value, a count or a refusal."""

import os
import sqlite3
import zipfile
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from deltalake import write_deltalake

from monitor.config import parse_model
from monitor.core.errors import InputError
from monitor.core.periods import Span
from monitor.prepare.reader import Reader
from monitor.sources.table import widened
from monitor.tasks import task_of
from tests.logs import log, settings

pytestmark = pytest.mark.filterwarnings("error::DeprecationWarning:monitor")
FRAME = log(1, rows=60).assign(mrn=lambda df: 100_004_765_919 + 7 * df.index)
EVERYTHING = Span(start="2000-01-01", end="2024-12-31")
WRITERS = {"csv": "to_csv", "xlsx": "to_excel", "parquet": "to_parquet"}


def opened(folder, source, **keys):
    (version,) = parse_model("m", settings(source=source, patient="mrn", **keys), folder).versions
    return Reader.open(version, task_of(version), datetime(2025, 1, 1))


def read(folder, source, **keys):
    return opened(folder, source, **keys).read(EVERYTHING)


def saved(folder, frame, kind="csv", **keys):
    getattr(frame, WRITERS[kind])(folder / f"log.{kind}", index=False)
    return read(folder, f"log.{kind}", **keys)


def with_cell(column, value, frame=FRAME):
    return frame.assign(**{column: frame[column].astype(object).mask(frame.index == 3, value)})


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("clean"), FRAME).digest


@pytest.mark.parametrize("position", [0, 3, 8])
@pytest.mark.parametrize("closed", [11, 200])
def test_a_stray_quote_in_an_unused_column_is_refused(tmp_path, position, closed):
    frame = FRAME.copy()
    frame.insert(position, "note", "ok")
    frame.loc[[10, closed], "note"] = ['"chest pain', 'height 5 ft 11"']
    (tmp_path / "log.csv").write_text("\n".join(",".join(map(str, row)) for row in [frame.columns, *frame.to_numpy()]))
    with pytest.raises(InputError, match="row 12: a stray quotation mark"):
        read(tmp_path, "log.csv")


@pytest.mark.parametrize("position", [0, 3, 8])
def test_notes_of_several_lines_are_read(tmp_path, clean, position):
    frame = FRAME.copy()
    notes = [f'Seen{", and well" * (n % 9)}\n{"cough, " * (n // 9 % 9)}said "no"' for n in range(len(frame))]
    frame.insert(position, "note", notes)
    assert saved(tmp_path, frame).digest == clean


def test_sqlcmd_output_is_read_and_its_count_is_checked(tmp_path, clean):
    header, *rows = FRAME.to_csv(index=False).splitlines()
    lines = [header, ",".join("-" * len(name) for name in FRAME), *rows, "", f"({len(rows)} rows affected)", ""]
    (tmp_path / "log.csv").write_bytes("\r\n".join(lines).encode())
    assert read(tmp_path, "log.csv").digest == clean
    (tmp_path / "log.csv").write_text("\n".join(lines[:5] + lines[6:]))
    with pytest.raises(InputError, match="has 299 rows, but its last line counts 300"):
        read(tmp_path, "log.csv")


@pytest.mark.parametrize("source", ["table", "table/**/*.parquet"])
def test_only_the_live_files_of_a_delta_table_are_read(tmp_path, clean, source):
    for frame in (FRAME.assign(age=1.0), FRAME):
        write_deltalake(tmp_path / "table", frame, mode="overwrite", partition_by=["ward"])
    assert read(tmp_path, source).digest == clean


@pytest.mark.parametrize("source", ["_data", "_data/**/*.parquet"])
@pytest.mark.parametrize("time", ["datetime64[us]", "str"])
def test_partitions_are_read_and_working_folders_are_not(tmp_path, clean, source, time):
    FRAME.astype({"time": time}).to_parquet(tmp_path / "_data", partition_cols=["ward", "sex"])
    for name in ("_temporary/0", ".staging"):
        (tmp_path / "_data" / name).mkdir(parents=True)
        FRAME.to_parquet(tmp_path / "_data" / name / "part.parquet")
    assert read(tmp_path, source).digest == clean


def test_float32_becomes_the_decimal_that_numpy_prints():
    rng = np.random.default_rng(0)
    values = np.concatenate([rng.lognormal(0, 3, 5000), rng.normal(50, 40, 5000).round(2), [0, np.nan, np.inf, 3e38]])
    narrow = values.astype(np.float32)
    assert widened(narrow) == pytest.approx(narrow.astype(str).astype(float), rel=1e-15, abs=0, nan_ok=True)
    assert np.array_equal(widened(narrow)[5000:-4], values[5000:-4])


@pytest.mark.parametrize("time", ["datetime64[us]", "str"])
def test_the_type_that_stores_a_value_does_not_matter(tmp_path, clean, time):
    frame, places = FRAME.astype({"time": time}), Decimal("1e-10")
    frame[:100].to_parquet(tmp_path / "a.parquet")
    narrow = dict.fromkeys(["age", "lab", "score", "label"], "float32")
    frame[100:200].astype(narrow | {"mrn": float}).to_parquet(tmp_path / "b.parquet")
    decimals = {name: [Decimal(cell).quantize(places) for cell in frame[name][200:]] for name in ("mrn", "label")}
    frame[200:].assign(**decimals).to_parquet(tmp_path / "c.parquet")
    assert read(tmp_path, "*.parquet").digest == clean


@pytest.mark.parametrize("kind", ["csv", "xlsx"])
@pytest.mark.parametrize("column", ["label", "mrn", "ward", "lab", "time"])
def test_a_spreadsheets_error_is_refused_in_any_column(tmp_path, kind, column):
    with pytest.raises(InputError, match=f"row 5, column '{column}': '#REF!' is a spreadsheet's error"):
        saved(tmp_path, with_cell(column, "#REF!"), kind)


def test_an_error_is_never_taken_for_the_negative_label(tmp_path):
    with pytest.raises(InputError, match="#REF!"):
        saved(tmp_path, FRAME.assign(label=np.where(FRAME["label"], "died", "#REF!")), positive="died")


def test_a_formula_without_a_value_is_refused_where_it_is_used(tmp_path, clean):
    assert saved(tmp_path, FRAME.assign(unused="=1+1"), "xlsx").digest == clean
    with pytest.raises(InputError, match="row 5, column 'label': the formula has no saved value"):
        saved(tmp_path, with_cell("label", "=1-1"), "xlsx")


@pytest.mark.parametrize(
    ("kind", "identifiers"),
    [
        ("csv", [f"{mrn:.5E}" for mrn in FRAME["mrn"]]),
        ("csv", (FRAME["mrn"] * 1000 + 123) * 100),
        ("xlsx", FRAME["mrn"] * 10**5 + 1),
        ("parquet", FRAME["mrn"] * 1e6),
        ("parquet", (FRAME["mrn"] % 10**9 + 10**8).astype("float32")),
    ],
)
def test_identifiers_that_have_lost_digits_are_refused(tmp_path, kind, identifiers):
    with pytest.raises(InputError, match="Export the column again, as text"):
        saved(tmp_path, FRAME.assign(mrn=identifiers), kind)


def test_identifiers_with_all_their_digits_are_read(tmp_path, clean):
    assert saved(tmp_path, FRAME.assign(mrn=[f"{mrn:.18e}" for mrn in FRAME["mrn"]])).digest == clean
    assert saved(tmp_path, FRAME.assign(mrn=FRAME["mrn"] + 10**17)).rows.patients.count == len(FRAME)
    assert saved(tmp_path, FRAME.assign(mrn=np.resize(["1e+05", "100000"], len(FRAME)))).rows.patients.count == 1


def test_a_year_of_two_digits(tmp_path, clean):
    def written(form):
        return FRAME.assign(time=FRAME["time"].dt.strftime(f"{form} %H:%M"))

    with pytest.raises(InputError, match='"year-first"'):
        saved(tmp_path, written("%y-%m-%d"))
    assert saved(tmp_path, written("%y-%m-%d"), time_format="year-first").digest == clean
    assert {saved(tmp_path, written(form)).digest for form in ("%d-%m-%y", "%m/%d/%y", "%d-%b-%y")} == {clean}


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_unix_time_in_any_unit(tmp_path, clean, unit):
    frame = FRAME.assign(time=FRAME["time"].astype(f"datetime64[{unit}]").astype("int64"))
    assert saved(tmp_path, frame, time_format="unix").digest == clean


@pytest.mark.parametrize("kind", WRITERS)
def test_a_placeholder_for_never_is_no_event(tmp_path, kind):
    def events(placeholder, **keys):
        died = (FRAME["time"] + pd.Timedelta("2D")).astype("datetime64[us]")
        frame = FRAME.assign(died=died.where(FRAME["label"] == 1, pd.Timestamp(placeholder)))
        window = saved(tmp_path, frame, kind, label=None, event_time="died", horizon="7d", label_delay="7d", **keys)
        return len(window.rows), window.rows.labels.sum()

    with pytest.raises(InputError, match=r"""column 'died'.*missing = \["1970-01-01"\]"""):
        events("1970-01-01")
    assert events("1970-01-01", missing=["1970-01-01"]) == events("9999-12-31") == (len(FRAME), FRAME["label"].sum())


@pytest.mark.parametrize("store", ["sqlite", "parquet"])
def test_a_change_is_seen_when_the_files_times_stay(tmp_path, monkeypatch, store):
    def write(frame):
        if store == "parquet":
            return frame.to_parquet(tmp_path / "log.parquet", compression=None, use_dictionary=False)
        frame.to_sql("log", connection := sqlite3.connect(tmp_path / "w.db"), if_exists="replace")
        return connection.close()

    def frozen(path, **options):
        status = os.stat(path, **options)  # noqa: PTH116
        return SimpleNamespace(st_mode=status.st_mode, st_size=status.st_size, st_mtime_ns=0, st_ctime_ns=0)

    monkeypatch.setenv("WAREHOUSE", "sqlite:///w.db")
    source = "log.parquet" if store == "parquet" else {"url_env": "WAREHOUSE", "query": "select * from log"}
    marks = []
    for frame in (FRAME, FRAME.assign(label=1 - FRAME["label"])):
        write(frame)
        with monkeypatch.context() as patch:
            patch.setattr(Path, "stat", frozen)
            marks += [opened(tmp_path, source).fingerprint(EVERYTHING) for _ in range(2)]
    assert marks[0] == marks[1] != marks[2]


def test_a_file_that_is_not_what_its_name_says(tmp_path):
    FRAME.to_csv(tmp_path / "text.xls", sep="\t")
    FRAME.to_html(tmp_path / "page.xls")
    with zipfile.ZipFile(tmp_path / "log.csv.zip", "w") as archive:
        archive.writestr("log.csv", FRAME.to_csv())
    for name, cause in {"text.xls": "is text named .xls", "page.xls": "is HTML", "log.csv.zip": "Unzip it"}.items():
        with pytest.raises(InputError, match=cause):
            read(tmp_path, name)


@pytest.mark.parametrize(("word", "shown"), [("Okafor", "a value shaped like 'aaaaaa'"), ("Pending", "'Pending'")])
def test_only_a_common_word_is_quoted(tmp_path, word, shown):
    with pytest.raises(InputError, match=f"'lab': {shown} is not a number"):
        saved(tmp_path, FRAME.assign(lab=FRAME["lab"].astype(object).mask(FRAME.index < 40, word)))
