"""A file as people save it gives the rows of a clean one, or a message that names the cause."""

import gzip
import unicodedata
from datetime import datetime

import numpy as np
import pandas as pd
import pytest

from monitor.config import parse_model
from monitor.core import decoding
from monitor.core.errors import InputError
from monitor.core.periods import Span
from monitor.prepare.reader import Reader
from monitor.tasks import task_of
from tests.logs import log, settings

FRAME = log(1, rows=60)
FRAME["lab"] = FRAME["lab"].mask(FRAME.index % 7 == 0)
CLEAN = FRAME.to_csv(index=False)
EVERYTHING = Span(start="2000-01-01", end="2024-12-31")


def read(folder, source, **changes):
    (spec,) = parse_model("m", settings(source=source, patient="mrn", **changes), folder).versions
    return Reader.open(spec, task_of(spec), datetime(2025, 1, 1)).read(EVERYTHING)


def read_text(folder, content, **changes):
    (folder / "log.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read(folder, "log.csv", **changes)


def csv(**columns):
    return FRAME.assign(**columns).to_csv(index=False)


def times(form):
    return csv(time=FRAME["time"].dt.strftime(form))


def in_zones():
    moments = FRAME["time"].dt.tz_localize("UTC")
    zones = ["America/New_York", "Asia/Kolkata", "UTC"]
    return csv(time=[moment.tz_convert(zones[index % 3]).isoformat() for index, moment in enumerate(moments)])


SAVED = {
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16 with tabs": FRAME.to_csv(index=False, sep="\t").encode("utf-16"),
    "Windows-1252": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "semicolons and decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "title rows": "Sepsis export\nRun by quality, ward 4\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,,,,,,\n", 5),
    "header case and spaces": FRAME.rename(columns=lambda name: f" {name.upper()} ").to_csv(index=False),
    "NULL": FRAME.to_csv(index=False, na_rep="NULL"),
    "N/A": FRAME.to_csv(index=False, na_rep="N/A"),
    "yes and true": csv(label=np.where(FRAME["label"], np.resize(["Yes", "yes", "TRUE"], len(FRAME)), "No")),
    "percentages": csv(score=[f"{100 * score:.2f}%" for score in FRAME["score"]]),
    "detection limits": csv(lab=[f"<{lab}" if lab < 4 else lab for lab in FRAME["lab"]]),
    "full-width digits": csv(age=["".join(chr(ord(sign) + 0xFEE0) for sign in str(age)) for age in FRAME["age"]]),
    "US dates": times("%m/%d/%Y %I:%M %p"),
    "European dates": times("%d.%m.%Y %H:%M"),
    "named months": times("%d-%b-%Y %H:%M"),
    "accents as a Mac types them": unicodedata.normalize("NFD", CLEAN),
    "labels from NumPy": csv(label=[f"{label:.18e}" for label in FRAME["label"]]),
    "mixed offsets": in_zones(),
    "an index and another order": FRAME[FRAME.columns[::-1]].to_csv(),
}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return read_text(tmp_path_factory.mktemp("clean"), CLEAN)


def test_the_clean_file_has_the_right_values(clean):
    assert np.array_equal(clean.rows.time, FRAME["time"])
    assert (clean.rows.labels.sum(), clean.rows.scores.sum()) == pytest.approx(
        (FRAME["label"].sum(), FRAME["score"].sum())
    )
    assert np.nansum(clean.rows.features["lab"]) == pytest.approx(FRAME["lab"].sum())
    assert list(clean.rows.features["ward"].categories) == ["Medicine", "Rééducation", "Surgery"]


@pytest.mark.parametrize("how", SAVED)
def test_text_as_saved(tmp_path, clean, how):
    assert read_text(tmp_path, SAVED[how]).digest == clean.digest


def test_gzip_parquet_and_a_workbook(tmp_path, clean):
    (tmp_path / "log.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    FRAME.to_parquet(tmp_path / "log.parquet", row_group_size=50)
    FRAME.sample(frac=1, random_state=0).to_parquet(tmp_path / "shuffled.parquet", row_group_size=50)
    with pd.ExcelWriter(tmp_path / "log.xlsx") as book:
        pd.DataFrame({"About": ["An export"]}).to_excel(book, sheet_name="Cover")
        FRAME.to_excel(book, sheet_name="Rows", startrow=2, index=False)
    assert {read(tmp_path, path.name).digest for path in tmp_path.iterdir()} == {clean.digest}


def test_a_glob_with_columns_in_another_order(tmp_path, clean):
    FRAME[:100].to_csv(tmp_path / "a.csv", index=False)
    FRAME[100:][FRAME.columns[::-1]].to_csv(tmp_path / "b.csv", index=False, sep=";")
    assert read(tmp_path, "*.csv").digest == clean.digest


def test_one_date_settles_the_order_for_all(tmp_path):
    rows = read_text(tmp_path, csv(time=["03-04-2020"] * (len(FRAME) - 1) + ["25-04-2020"])).rows
    assert rows.time[0] == np.datetime64("2020-04-03")


def test_leading_zeros_make_another_patient(tmp_path):
    assert read_text(tmp_path, csv(mrn=np.resize(["0002", "2"], len(FRAME)))).rows.patients.count == 2


def test_na_and_none_can_be_levels(tmp_path):
    rows = read_text(tmp_path, csv(ward=np.resize(["NA", "None"], len(FRAME)))).rows
    assert list(rows.features["ward"].categories) == ["NA", "None"]


def test_the_time_zone_decides_the_day(tmp_path):
    rows = read_text(tmp_path, csv(time="2021-01-01T02:00:00Z"), timezone="America/Chicago").rows
    assert rows.time[0] == np.datetime64("2020-12-31T20:00")


REFUSED = {
    'time_format = "day-first"': csv(time="03/04/2020"),
    "in the other order": csv(time=np.resize(["25/04/2020", "04/25/2020"], len(FRAME))),
    'decimal = "."': csv(lab="1,234", age=60, score=1),
    "row 5, column 'lab': a value shaped like 'aaaa aaaaa'": csv(lab=FRAME["lab"].mask(FRAME.index == 3, "John Smith")),
    "third kind of value": csv(label=FRAME["label"].mask(FRAME.index == 3, "pending")),
    'score_type = "percent"': csv(score=FRAME["score"] * 100),
    "the time is empty": csv(time=FRAME["time"].mask(FRAME.index == 3)),
    "2 field(s) where the header has 8": CLEAN + "Total,300\n",
    "2 columns named 'age'": CLEAN.replace("sex", "age", 1),
    "a total, a note or a repeated header": CLEAN + "Total,,,,,,,40\n",
    "'#DIV/0!' is a spreadsheet's error": csv(lab=FRAME["lab"].mask(FRAME.index == 3, "#DIV/0!")),
    "is empty": "",
    "more than 10,000 columns": ",".join([*FRAME.columns, *map(str, range(10_000))]) + "\n",
}


@pytest.mark.parametrize("said", REFUSED)
def test_what_is_ambiguous_or_broken_is_refused_by_name(tmp_path, said):
    with pytest.raises(InputError) as refusal:
        read_text(tmp_path, REFUSED[said])
    assert said in str(refusal.value)
    assert not any(private in str(refusal.value) for private in ("Smith", "MRN0"))


def test_an_oversized_file_is_refused_even_when_packed(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "MAX_TEXT_BYTES", 10_000)
    (tmp_path / "log.csv.gz").write_bytes(gzip.compress(b"a,b\n" * 10_000))
    with pytest.raises(InputError, match="Split it by period"):
        read(tmp_path, "log.csv.gz")
