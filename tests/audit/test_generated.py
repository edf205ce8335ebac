"""What must hold at every generated hospital."""

from datetime import UTC
from functools import cache

import pytest

from monitor.audit.history.ledger import Ledger
from monitor.audit.history.run import audit_model, check_between_audits
from monitor.jobs.loading import load_model
from tests.hospitals import FIRST_DAY, Hospital
from tests.logs import actions

pytestmark = pytest.mark.parametrize(
    "seed", [*range(10), *(pytest.param(n, marks=pytest.mark.slow) for n in range(10, 25))]
)


@cache
def audited(seed):
    hospital = Hospital.drawn(seed)
    return hospital, hospital.audit().audits


def feed_alerts(findings):
    return {finding.about for finding in findings if finding.kind == "quality" and finding.status == "alert"}


def test_only_a_planted_fault_is_called_a_broken_feed(seed):
    hospital, audits = audited(seed)
    assert len(audits) == hospital.windows
    assert hospital.fault or not any(feed_alerts(audit.findings) for audit in audits)


@pytest.mark.slow
def test_renaming_levels_changes_no_advice(seed):
    hospital, audits = audited(seed)
    names = {name: f"Clinic {999 - number}" for number, name in enumerate(hospital.site_names)}
    renamed = hospital.audit(hospital.frame.replace({"site": names, "sex": {"F": "woman", "M": "man & boy"}})).audits
    assert actions(renamed) == actions(audits)
    for before, after in zip(audits, renamed, strict=True):
        assert sorted(f.status for f in after.findings) == sorted(f.status for f in before.findings)


def test_declaring_sites_or_subgroups_never_hides_a_fault(seed):
    hospital, audits = audited(seed)
    for plain, declared in zip(hospital.audit(site=None, subgroups=None).audits, audits, strict=True):
        assert declared.pages >= plain.pages
        assert bool(feed_alerts(declared.findings)) >= bool(feed_alerts(plain.findings))


def test_every_row_is_used_or_counted_under_a_cause(seed):
    hospital, audits = audited(seed)
    for audit in audits:
        rows = hospital.frame[audit.window.holds(hospital.frame["time"].to_numpy())]
        assert audit.rows == len(rows)
        assert audit.left_out.get("no_score", 0) in (None, rows["score"].isna().sum())
        used = sum(group.labelled for group in audit.subgroups if group.column == "site")
        left_out = audit.left_out.get("broken_feed", 0)
        if audit.mature == audit.rows and used and left_out is not None:
            assert used + left_out == audit.labelled == rows["score"].notna().sum()


@pytest.mark.slow
def test_an_interim_check_on_a_windows_last_day_agrees_with_its_audit_about_feeds(seed, tmp_path):
    hospital, audits = audited(seed)
    first = audits[0].window
    hospital.frame[hospital.frame["time"] < first.closes].to_parquet(tmp_path / "log.parquet")
    model, ledger = load_model("m", hospital.settings(source="log.parquet", interim=None), tmp_path), Ledger()
    audit_model(model, (FIRST_DAY.to_pydatetime() + model.versions[0].outcome.label_delay).replace(tzinfo=UTC), ledger)
    result = check_between_audits(model, first.closes.replace(tzinfo=UTC), ledger)
    found, expected = feed_alerts(result.state.interim.findings), feed_alerts(audits[0].findings)
    assert (result.audits, found >= expected, bool(found)) == ([], True, bool(expected))
