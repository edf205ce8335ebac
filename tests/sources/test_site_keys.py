"""A table without a site is joined only where an identifier means one patient at every site."""

import hashlib
from datetime import datetime

import numpy as np
import pandas as pd
import pytest

from monitor.config import parse_model
from monitor.core.errors import InputError
from monitor.prepare.reader import Reader
from monitor.tasks import task_of
from tests.logs import after, log, settings

HOUR = pd.Timedelta(hours=1)
RNG = np.random.default_rng(0)
ROWS = log(2, rows=300).assign(site=lambda df: RNG.choice(["01", "02"], len(df)))
BY_SITE = ROWS.groupby("site").cumcount() + 1000
KINDS = ["events", "outcomes", "measurements"]


def hashed(ids):
    return ids.map(lambda key: hashlib.sha256(str(key).encode()).hexdigest()[:16])


def configured(folder, kind, rows, columns=None, section=None, **keys):
    """`columns` are those of the joined table that name the patient and the site."""
    other = pd.DataFrame(columns or {"mrn": rows["mrn"]}).assign(type="x", y=rows["label"])
    table = {"source": "other.csv"} | (section or {})
    if kind == "events":
        other, table = other.assign(at=rows["time"] + HOUR)[other["y"] == 1], table | {"type": "type", "time": "at"}
        keys = {"patient": "mrn", "label": None, "event_time": "x", "horizon": "2h", "label_delay": "1d"} | keys
    elif kind == "outcomes":
        other, table = other[other["y"] == 1].drop_duplicates(), table | {"on": "mrn"}
        keys = {"patient": "mrn", "label": "y", "blank_label": "negative"} | keys
    else:
        other, keys = other.assign(at=rows["time"] - HOUR), {"stay": "mrn"} | keys
        table |= {"time": "at", "variable": "type", "value": "y", "variables": "x", "look_back": "61m"}
    rows.to_csv(folder / "log.csv", index=False)
    other.to_csv(folder / "other.csv", index=False)
    (version,) = parse_model(
        "m", settings(**{"source": "log.csv", "site": "site", kind: table} | keys), folder
    ).versions
    return version


def joined_labels(version):
    reader = Reader.open(version, task_of(version), datetime(2022, 1, 1))
    (rows,) = reader.source.map([version.periods.reference], reader.parser, lambda _, extract: extract.rows)
    return rows.features.get("x_last", rows.labels).tolist()


TRUE = ROWS["label"][~after(ROWS)].tolist()
NUMBERINGS = {
    "counted": BY_SITE,
    "prefixed": BY_SITE.map("MRN{:07}".format),
    "in steps": BY_SITE * 7,
    "with a check digit": BY_SITE * 10 + BY_SITE.map(lambda key: sum(map(int, str(key))) % 10),
    "one in five seen": ROWS.groupby("site")["age"].transform(lambda s: RNG.choice(5000, len(s), replace=False)),
    "hashed": hashed(BY_SITE),
}


@pytest.mark.parametrize("numbering", NUMBERINGS)
@pytest.mark.parametrize("kind", KINDS)
def test_sites_that_number_their_own_patients_need_the_tables_site(tmp_path, kind, numbering):
    with pytest.raises(InputError, match=rf"{kind}\.site = .*system_wide_ids = true"):
        joined_labels(configured(tmp_path, kind, ROWS.assign(mrn=NUMBERINGS[numbering])))


def test_a_site_that_joins_later_with_its_own_numbers_is_seen(tmp_path):
    rows = ROWS.assign(site=np.where(after(ROWS), "new", ROWS["site"]), mrn=ROWS.index % after(ROWS).argmax())
    with pytest.raises(InputError, match="system_wide_ids"):
        joined_labels(configured(tmp_path, "events", rows))


@pytest.mark.parametrize("moved", [0.05, 0.3])
@pytest.mark.parametrize("write", [pd.Series, lambda ids: ids.map(dict(enumerate(RNG.permutation(10**5)))), hashed])
def test_patients_who_move_within_a_system_keep_their_events(tmp_path, moved, write):
    rng, ids = np.random.default_rng(1), pd.Series(ROWS.index)
    ids = ids.mask((rng.random(len(ids)) < moved) & (ids >= 200), ids - 200)
    assert joined_labels(configured(tmp_path, "events", ROWS.assign(mrn=write(ids)))) == TRUE


@pytest.mark.parametrize(("rows_apart", "transfer"), [(1, True), (605, False)])
def test_a_stay_at_two_sites_must_be_a_transfer(tmp_path, rows_apart, transfer):
    ids = pd.Series(ROWS.index)
    version = configured(tmp_path, "measurements", ROWS.assign(mrn=hashed(ids.mask(ids % 10 == 0, ids + rows_apart))))
    if transfer:
        assert len(joined_labels(version)) == len(TRUE)
    else:
        with pytest.raises(InputError, match="stays are at two sites"):
            joined_labels(version)


@pytest.mark.parametrize("kind", KINDS)
def test_a_table_may_name_its_key_and_site_otherwise_and_lose_the_sites_zeros(tmp_path, kind):
    columns = {"person": BY_SITE, "facility": ROWS["site"].str[1]}
    section = {"site": "facility", {"events": "patient", "outcomes": "key", "measurements": "stay"}[kind]: "person"}
    assert joined_labels(configured(tmp_path, kind, ROWS.assign(mrn=BY_SITE), columns, section)) == TRUE
    with pytest.raises(InputError, match=f"{kind}.site needs"):
        joined_labels(configured(tmp_path, kind, ROWS, columns, section, site=None))


@pytest.mark.parametrize("kind", KINDS)
def test_a_site_that_is_written_otherwise_is_named_as_the_cause(tmp_path, kind):
    with pytest.raises(InputError, match="but never at the same site"):
        joined_labels(configured(tmp_path, kind, ROWS, {"mrn": ROWS["mrn"], "site": "H" + ROWS["site"]}))


def test_system_wide_ids_are_taken_on_trust_and_revise_nothing(tmp_path):
    rows = ROWS.assign(mrn=ROWS.index % 300)
    trusting = configured(tmp_path, "events", rows, system_wide_ids=True)
    assert joined_labels(trusting) == TRUE
    assert trusting.digest == configured(tmp_path, "events", rows).digest
