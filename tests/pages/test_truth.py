"""Charts and tables say what the record does."""

import re

import numpy as np
import pytest
from markupsafe import escape
from scipy.special import expit, logit
from sklearn.metrics import confusion_matrix

from benchmarks import tasks
from monitor import audit_frame
from monitor.report import charts
from monitor.report.pages import render
from tests.logs import after, log, reweighted, settings

SCORES = {"numeric": None, "categorical": None}


def test_every_group_has_a_chart_and_a_harmed_minority_comes_first():
    frame = log(2, rows=9000)
    frame["unit"] = np.random.default_rng(1).choice([*"ABCDEFGHIJ", "small"], len(frame), p=[0.096] * 10 + [0.04])
    worse = np.random.default_rng(2).random(len(frame)) < expit(logit(frame["score"]) + 1.2)
    frame["label"] = frame["label"].mask(after(frame) & (frame["unit"] == "small"), worse * 1)
    first, *others = charts.subgroup_timelines(audit_frame(frame, **settings(subgroups=["unit"], **SCORES)).audits)
    assert (first.title, len(others)) == ("Observed / expected for unit: small", 10)
    assert len({(other.y.low, other.y.high) for other in others}) == 1
    assert {plot.title.partition(" for ")[0] for plot in others} == {"Observed / expected"}
    assert "reference" in first.legend


def test_no_line_runs_through_an_empty_window():
    frame = log(3)
    frame = frame[after(frame, "2021-07-01") | ~after(frame, "2021-04-01")]
    plot = charts.timelines(audit_frame(frame, **settings(**SCORES)).audits)[0]
    assert not [shape for shape in plot.shapes if shape.style == "measured" and "L" in shape.path]


def test_an_inputs_effect_is_the_planted_one_and_the_tables_name_the_winner():
    result = audit_frame(log(1, rows=8000, change=reweighted), **settings(updates={"max_fits": 14}))
    (audit,) = result.audits
    assert (audit.drivers[0].feature, audit.drivers[0].relationship) == ("lab", pytest.approx(1.4, abs=0.15))
    table = result.to_frame("comparisons").set_index("candidate")
    assert list(table.index[table["winner"]]) == [audit.study.winner]
    assert table.loc[audit.study.winner, "loss"] < table.loc["deployed", "loss"]
    ranks = result.to_html().partition("Ranking of the candidates")[2].partition("</table>")[0]
    trials = [trial for trial in audit.study.trials[1:] if not trial.declined]
    assert re.findall(r'"row">\d+\. ([^<]+)', ranks) == [escape(trial.description) for trial in trials]
    assert all(escape(trial.lost[1:]) in ranks for trial in trials if trial.candidate != audit.study.winner)
    assert "others did better on the first trial" in result.to_html()
    assert set(result.to_frame("subgroups")["status"]) == {"alert"}


def test_a_multilabel_difference_is_that_of_its_metrics():
    frame, keys = tasks.log(0, "Multilabel, 25", 1, rows=250)
    labels, scores = (frame.loc[after(frame), list(keys[key].values())].to_numpy() for key in ("label", "score"))
    shadows = {"flat": dict.fromkeys(keys["score"], "flat")}
    (match,) = [
        c
        for c in audit_frame(frame.assign(flat=0.3), **keys | {"window": "year", "shadows": shadows})
        .audits[0]
        .comparisons
        if c.shadow
    ]
    losses = [-np.nanmean(labels * np.log(p) + (1 - labels) * np.log(1 - p)) for p in (scores, 0.3)]
    assert match.differences["log_loss"].value == pytest.approx(losses[1] - losses[0], rel=0.01)


def test_a_harmed_class_is_charted_beside_the_confusion_matrix():
    frame, rng = log(1, rows=6000), np.random.default_rng(3)
    risks = rng.dirichlet([2, 2, 2], len(frame))
    truth = risks * np.where(after(frame).to_numpy()[:, None], [1, 1, 2.5], 1)
    drawn = (rng.random(len(frame))[:, None] * truth.sum(axis=1, keepdims=True) > truth.cumsum(axis=1)).sum(axis=1)
    frame[["a", "b", "c"]], frame["label"] = risks, np.array(list("abc"))[drawn]
    keys = settings(task="multiclass", score={name: name for name in "abc"}, threshold=None, subgroups=None, **SCORES)
    result = audit_frame(frame, **keys)
    (audit,), now = result.audits, after(frame).to_numpy()
    expected = confusion_matrix(drawn[now], risks[now].argmax(axis=1), normalize="true")
    assert np.array([list(row.values()) for row in audit.curves.confusion.values()]) == pytest.approx(
        expected, abs=0.0051
    )
    assert [audit.by_outcome[name]["recall"].value for name in "abc"] == pytest.approx(expected.diagonal(), abs=0.001)
    assert "Calibration for c" in [
        plot.title for plot in charts.curves(audit.curves, None, audit.metrics, charts.degraded_outcomes([audit]))
    ]
    assert "Observed / expected for c" in [plot.title for plot in charts.timelines([audit])]
    assert "Confusion matrix" in result.to_html()


def test_a_label_whose_cases_are_all_missed_stays_in_the_matrix():
    frame = log(1).assign(low=lambda rows: rows["score"] / 3)
    frame["other"] = (np.random.default_rng(4).random(len(frame)) < frame["low"]) * 1
    keys = {"label": {"a": "label", "b": "other"}, "score": {"a": "score", "b": "low"}}
    page = audit_frame(frame, **settings(task="multilabel", threshold=0.5, subgroups=None, **keys, **SCORES)).to_html()
    missed = frame.loc[after(frame), "other"].sum()  # Of 1,000 rows or so.
    assert f'"row">b</th><td>0</td><td>{round(1000 * missed / after(frame).sum())}</td>' in page


def test_the_funnel_is_centred_on_the_reference_and_its_names_differ():
    frame = log(1)
    frame["unit"] = [f"University Hospital {'ABC'[row % 3]} of the Northern Region" for row in range(len(frame))]
    result = audit_frame(frame, **settings(subgroups=["unit"], **SCORES))
    plot = charts.funnel(result.audits[0], "unit")
    assert plot.legend["measured"] == "Reference"
    assert len({label.text for label in plot.labels if label.text.startswith("Univ")}) == 3


def test_under_keep_the_report_leaves_out_what_found_nothing():
    result = audit_frame(log(1, rows=4000), **settings(subgroups=None))
    (audit,), report = result.audits, result.to_html()
    assert audit.recommendation.action == "keep"
    assert "0%, against 0%" in render("evidence.html", audit=audit)
    assert [text for text in ("0%, against 0%", "Would an update help?") if text in report] == []
    survival = render("history.html", audits=[audit.model_copy(update={"task": "survival"})], link=None)
    assert ("Followed so far" in survival, "known outcome" in survival) == (True, False)


def test_a_command_in_a_message_is_code_and_markup_is_not():
    page = render("refusal.html", detail="Run `driftrounds audit` on `<b>`.")
    assert "Run <code>driftrounds audit</code> on <code>&lt;b&gt;</code>." in page
