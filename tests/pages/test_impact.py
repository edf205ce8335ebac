"""The advice in patients, and the comparison at equal flags, wherever they are shown."""

import csv
import io
import re
from datetime import date

from monitor import audit_frame
from monitor.audit.history.run import Result
from monitor.cli.audit import show
from monitor.report.pages import committee_report, render
from monitor.report.tables import table_csv, table_rows
from tests.logs import log, reweighted, settings


def words(page):
    return " ".join(re.sub("<[^>]+>", " ", page).split())


def test_the_impact_and_equal_flags_are_shown(capsys, tmp_path):
    result = audit_frame(log(2, change=reweighted), **settings())
    audit = result.audits[-1]
    impact = audit.recommendation.impact
    report = committee_report(result.state, result.audits, date(2021, 7, 1))
    (tmp_path / "report.html").write_text(report, encoding="utf-8")
    page = render("audit.html", audit=audit, revisions=[], link=None)
    show(Result(state=result.state, audits=result.audits))
    for text in map(words, (report.partition("Committee sign-off")[0], page, capsys.readouterr().out)):
        for cases in (impact.reference, impact.deployed, impact.same_threshold, impact.same_flags):
            assert f" {cases.flagged} {cases.missed} {cases.false_flags}" in text
        advised = impact.advised
        assert f"advised {advised.flagged} {advised.missed} {advised.false_flags}" in text.lower()
    assert any("terms" in trial.parameters for trial in audit.study.trials)
    assert "terms" not in words(page) + words(report)
    equal = audit.comparisons[0].at_equal_flags
    assert f"Threshold {equal.threshold:.3g}" in page
    row = next(csv.DictReader(io.StringIO(table_csv(table_rows(None, [audit], "comparisons")).decode("utf-8-sig"))))
    assert int(row["equal_flags_mcnemar_recall_candidate_only"]) == equal.recall.candidate_only
