"""What is read again of earlier windows, and that reading less changes nothing."""

from datetime import UTC, date, datetime

import numpy as np
import pytest

from monitor.audit.evidence import pools
from monitor.audit.evidence.checkpoint import Pooled
from monitor.audit.history.ledger import Ledger
from monitor.audit.history.run import audit_model
from monitor.audit.reference.plan import Plan, plan_afresh
from monitor.jobs.loading import load_model
from monitor.prepare.reader import Preparation, Reader
from monitor.tasks import task_of
from tests.logs import after, log, reweighted, settings


def untidy(quarters=3, rows=600):
    """Patients return, and identifiers, scores and labels have gaps."""
    frame, rng = log(quarters, rows), np.random.default_rng(1)
    frame["mrn"] = [f"MRN{number}" for number in rng.integers(0, len(frame), len(frame))]
    frame["treated"], frame["hospital"] = rng.random(len(frame)) < 0.1, rng.choice(["A", "B"], len(frame))
    frame["days"], frame["shadow"] = rng.integers(1, 90, len(frame)), frame["score"]
    for column in ("mrn", "score", "label"):
        frame[column] = frame[column].mask(rng.random(len(frame)) < 0.05)
    return frame


def model_of(folder, frame, **keys):
    frame.to_parquet(folder / "log.parquet")
    return load_model("m", settings(**{"source": "log.parquet", "patient": "mrn"} | keys), folder)


@pytest.fixture
def read(monkeypatch):
    """The first day of each span that is read with its inputs."""
    days, window = [], Preparation.window

    def noting(self, span, extract):
        days.extend([span.start] if extract.rows.features else [])
        return window(self, span, extract)

    monkeypatch.setattr(Preparation, "window", noting)
    return days


def test_returning_patients_are_known_after_a_restart(tmp_path):
    model, ledger = model_of(tmp_path, untidy(4, 4000), subgroups=None, interim=False), Ledger()
    audit_model(model, datetime(2021, 10, 1, tzinfo=UTC), ledger)
    stepwise = audit_model(model, datetime(2022, 1, 1, tzinfo=UTC), ledger).audits
    assert stepwise == audit_model(model, datetime(2022, 1, 1, tzinfo=UTC)).audits


def test_a_look_is_handed_what_the_audits_before_it_read(tmp_path, read):
    assert audit_model(model_of(tmp_path, untidy()), datetime(2021, 8, 15, tzinfo=UTC)).state.interim
    assert read.count(date(2021, 4, 1)) == 1


def test_sites_are_checked_again_only_in_a_window_where_one_was_broken(tmp_path, monkeypatch):
    frame = untidy()
    frame.loc[after(frame) & ~after(frame, "2021-04-01") & (frame["hospital"] == "B"), "lab"] = np.nan
    model, ledger = model_of(tmp_path, frame, site="hospital", interim=False), Ledger()
    audit_model(model, datetime(2021, 7, 1, tzinfo=UTC), ledger)
    checked, check = set(), Plan.checks
    monkeypatch.setattr(Plan, "checks", lambda self, window: checked.add(window.span.start) or check(self, window))
    stepwise = audit_model(model, datetime(2021, 10, 1, tzinfo=UTC), ledger).audits
    assert checked == {date(2021, 1, 1), date(2021, 7, 1)}
    assert stepwise == audit_model(model, datetime(2021, 10, 1, tzinfo=UTC)).audits


def test_a_pool_has_the_same_rows_whichever_pools_came_before(tmp_path):
    (version,) = model_of(tmp_path, untidy(), window="week", subgroups=["ward"]).versions
    plan, reader = plan_afresh("m", Reader.open(version, task_of(version), datetime(2022, 1, 1)))
    windows = [Pooled(span=span, support=1, labelled=1) for span in reader.closed_windows()]
    past, rng = plan.past(reader), np.random.default_rng(0)
    for end in range(2, len(windows)):
        past.forget(windows[:end])
        for _ in range(rng.integers(4)):
            run = windows[rng.integers(end - 1) : end - rng.integers(2)]
            since = run[0].span.end if rng.random() < 0.5 else None
            rows, afresh = (each.pool(run, since).rows for each in (past, plan.past(reader)))
            assert rows.content.tolist() == afresh.content.tolist()
            assert list(rows.groups["ward"]) == list(afresh.groups["ward"])


@pytest.mark.slow
def test_a_degraded_windows_inputs_are_read_once_more_and_not_for_each_use(tmp_path, read, monkeypatch):
    model = model_of(tmp_path, log(1, 3000, change=reweighted), window="month")
    kept = audit_model(model, datetime(2021, 4, 1, tzinfo=UTC)).audits
    assert (bool(kept[-1].drivers), read.count(date(2021, 2, 1))) == (True, 2)
    read.clear()
    monkeypatch.setattr(pools, "_CELLS_KEPT", 0)
    assert audit_model(model, datetime(2021, 4, 1, tzinfo=UTC)).audits == kept
    assert read.count(date(2021, 2, 1)) > 2
