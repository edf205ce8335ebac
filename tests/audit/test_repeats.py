"""Repeated rows are found by their key, and chance is not taken for a fault."""

import tomllib

import numpy as np
import pandas as pd
import pytest

from monitor import audit_frame
from tests.logs import actions, after, audits, finding, log


def status(frame, **keys):
    return finding(audits(frame, **keys)[0], "quality", "duplicates").status


def coarse(step):
    """A synthetic log of days and ages alone. The reference's scores are cross-validated, so they vary more."""
    frame = log(1, 3000)
    age, fold = (frame["age"] / step).round() * step, np.where(after(frame), 0, frame.index % 10)
    return frame.assign(time=frame["time"].dt.floor("D"), age=age, score=age.clip(10, 99) / 400 + fold / 1e4)


BARE = {"numeric": ["age"], "categorical": None, "subgroups": None}


@pytest.mark.parametrize("keys", [{}, {"id": "mrn"}, {"patient": "mrn"}], ids=str)
def test_a_month_delivered_again_without_labels_is_a_fault(keys):
    frame = log(1)
    again = frame[after(frame, "2021-03-01")].assign(label=np.nan)
    assert status(pd.concat([frame, again]), **keys) == "alert"


def test_an_id_that_comes_again_with_another_score_is_a_repeat():
    frame = log(1)
    assert status(pd.concat([frame, frame[after(frame)].assign(score=0.1)]), id="mrn") == "alert"


@pytest.mark.parametrize("step", [1, 20])
def test_coarse_rows_coincide_by_chance_but_a_second_copy_shows(step):
    frame = coarse(step)
    assert status(frame, **BARE) == "ok"
    for since in ("2021-01-01", "2021-03-01"):
        assert status(pd.concat([frame, frame[after(frame, since)]]), **BARE) == "alert"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sari", "kidney"])
def test_real_histories_audit_alike_with_and_without_an_id(data, name):
    keys = tomllib.loads((data / "histories/driftrounds.toml").read_text())["models"][name]
    frame = pd.read_csv(data / "histories" / keys.pop("source"))
    named = audit_frame(frame, **keys).audits
    del keys["id"]
    anonymous = audit_frame(frame, **keys).audits
    faults = [f for audit in anonymous for f in audit.findings if f.subject == "duplicates" and f.status == "alert"]
    assert not faults
    assert [audit.metrics for audit in anonymous] == [audit.metrics for audit in named]
    assert actions(anonymous) == actions(named)


def test_an_id_does_not_change_the_findings():
    frame = coarse(1)
    named, anonymous = (
        [finding for finding in audits(frame, **keys, **BARE)[0].findings if finding.subject != "duplicates"]
        for keys in ({"id": "mrn"}, {})
    )
    assert named == anonymous
