"""Nothing about fewer than 11 patients is shown, or can be had by subtraction."""

from itertools import combinations, pairwise

import numpy as np
import pandas as pd
import pytest

from monitor import audit_frame
from monitor.core.disclosure import published_groups
from monitor.core.rows import Rows
from monitor.core.segments import Membership
from tests.audit.test_history import SCORES_ONLY, audited
from tests.logs import after, audits, finding, log, project, settings


def grouped(**columns):
    size = len(next(iter(columns.values())))
    blank = np.zeros(size)
    groups = {name: pd.Categorical(values) for name, values in columns.items()}
    rows = Rows(blank, blank, None, blank, blank, blank, blank, groups=groups)
    return list(published_groups(rows, [Membership.fit(rows, column) for column in columns]))


def sums(groups):
    return [
        frozenset(np.concatenate([g.rows for g in some]).tolist())
        for n in range(len(groups))
        for some in combinations(groups, n + 1)
    ]


@pytest.mark.parametrize("seed", range(30))
def test_no_sum_of_one_columns_groups_is_within_a_few_patients_of_anothers(seed):
    rng = np.random.default_rng(seed)
    unit = rng.choice(7, 300, p=rng.dirichlet(np.ones(7)))
    site = np.where(rng.random(300) < 0.02, rng.integers(0, 3, 300), unit % 3)
    groups = grouped(site=site.astype(str), unit=unit.astype(str))
    sites, units = (sums([group for group in groups if group.level.column == name]) for name in ("site", "unit"))
    assert sites and min(len(group.rows) for group in groups) >= 11
    assert not [size for a in sites for b in units if 0 < (size := len(a ^ b)) < 11]


def test_crossed_columns_with_small_cells_are_left_as_they_are():
    rng = np.random.default_rng(0)
    groups = grouped(surgeon=rng.integers(0, 20, 600).astype(str), ward=rng.integers(0, 20, 600).astype(str))
    assert (len(groups), {group.note for group in groups}) == (40, {None})


def test_a_window_of_three_publishes_no_count(cli, tmp_path):
    frame = log(2)
    config = project(tmp_path, frame.drop(frame.index[after(frame) & ~after(frame, "2021-04-01")][3:]))
    audit = cli("audit", config, "--json").json["audits"][0]
    assert (audit["rows"], audit["mature"], audit["labelled"]) == (None, None, None)
    (volume,) = [finding for finding in audit["findings"] if finding["subject"] == "volume"]
    assert (volume["status"], volume["p"], "3 rows" in volume["message"]) == ("alert", None, False)
    assert "under 11" in cli("audit", config).text
    for name in ("report.html", "report.csv"):
        assert cli("report", config, "--model=m", "--out", tmp_path / name).status == 0


@pytest.mark.slow
@pytest.mark.parametrize("rows_a_patient", [1, 3])
def test_labels_mature_in_steps_of_eleven_patients(rows_a_patient):
    frame = log(1, rows=150).assign(mrn=lambda df: df.index // rows_a_patient)
    keys = settings(label_delay="80d", patient="mrn", **SCORES_ONLY)
    days = pd.date_range("2021-04-01", "2021-06-22", freq="2D")
    counts = [audit_frame(frame, as_of=day.date(), **keys).audits[0].labelled for day in days]
    later = frame[after(frame)]
    patients = {later["mrn"][first:last].nunique() for first, last in pairwise([0, *counts])}
    assert (counts[-1], len(set(counts)) > 2, min(patients - {0}) >= 11) == (len(later), True, True)


@pytest.mark.parametrize("day", ["2020-06-01", "2021-02-01"])
def test_late_labels_wait_until_there_are_eleven(tmp_path, day):
    frame, revisions = log(1), []
    late = frame.index[after(frame, day)][:12]
    for arrived in (0, 1, 6, 12):
        config = project(
            tmp_path, frame.assign(label=frame["label"].mask(frame.index.isin(late[arrived:]))), **SCORES_ONLY
        )
        revisions.append(audited(config).audits[0].revision)
    assert revisions == [1, 1, 1, 2]


def with_one_death():
    frame = log(1, rows=3000)
    frame["sex"] = np.resize(["A", "B", "B", "C", "C", "C"], len(frame))
    frame["label"] = frame["label"].mask(after(frame) & (frame["sex"] == "A"), 0)
    frame.loc[frame.index[after(frame) & (frame["sex"] == "A")][0], "label"] = 1
    return frame.assign(other=frame["score"] ** 1.1)


def test_a_group_with_one_death_shows_no_metric_and_nor_does_the_rest_give_it_away():
    (audit,) = audits(with_one_death(), shadows=["other"], **SCORES_ONLY)
    shown = [
        group.level for group in audit.subgroups if any(metric.value is not None for metric in group.metrics.values())
    ]
    assert shown == [group.level for group in audit.comparisons[-1].subgroups] == ["C"]


def test_compare_keeps_the_rule(cli, tmp_path):
    frame = with_one_death().pipe(lambda df: df[after(df)])
    options = "compare", tmp_path / "cases.csv", "--label=label", "--baseline=score", "--candidate=other"
    frame.to_csv(tmp_path / "cases.csv")
    (comparison,) = cli(*options, "--subgroup=sex", "--json").json["comparisons"]
    assert [group["level"] for group in comparison["subgroups"]] == ["C"]
    frame[frame["sex"] == "A"].to_csv(tmp_path / "cases.csv")
    assert (cli(*options).status, "11 patients with the event" in cli(*options).err) == (2, True)


@pytest.mark.parametrize(("patient", "named"), [(None, {"nodules"}), ("mrn", {"nodules", "pembrolizumab"})])
def test_a_term_is_named_only_if_it_is_common_or_known_to_be_of_eleven_patients(patient, named):
    frame = log(1, rows=300).assign(note="seen in the clinic")
    frame.loc[frame.index[-200:-40], "note"] += " nodules pembrolizumab"
    frame.loc[frame.index[-40:], ["note", "mrn"]] = ["seen in the clinic quillfeather", "one"]
    (audit,) = audits(frame, text=["note"], patient=patient, **SCORES_ONLY)
    assert set(finding(audit, "text", "note").details["rose"]) == named
    assert "quillfeather" not in audit.model_dump_json()


def test_a_few_treated_patients_cannot_be_had_by_subtraction():
    frame = log(1, rows=600)
    frame["treated"] = np.where(frame.index >= len(frame) - 4, "yes", "no")
    (audit,) = audits(frame, treatment="treated")
    assert audit.study.rows == audit.labelled


@pytest.mark.parametrize(("patients", "shown"), [(10, None), (11, 33)])
def test_the_rows_left_out_of_a_few_patients_are_not_counted(cli, tmp_path, patients, shown):
    frame = log(1)
    frame["died_at"] = (frame["time"] + pd.Timedelta(hours=5)).where(frame["label"] == 1)
    late, unscored = frame.index[-3 * patients :], frame.index[-6 * patients : -3 * patients]
    frame.loc[late, "died_at"], frame.loc[unscored, "score"] = frame["time"] - pd.Timedelta(hours=1), np.nan
    for rows in (late, unscored):
        frame.loc[rows, "mrn"] = frame.loc[rows[::3], "mrn"].to_numpy().repeat(3)
    config = project(tmp_path, frame, event_time="died_at", patient="mrn")
    assert cli("audit", config, "--json").json["audits"][0]["left_out"] == {
        "scored_after_event": shown,
        "no_score": shown,
    }
    assert cli("report", config, "--model", "m", "--out", tmp_path / "r.html").status == 0
    rows = f"{shown} rows" if shown else "The rows of a few patients"
    assert f"{rows} were left out because they have no score" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize("hidden", ["label", "ward"])
def test_an_input_that_is_a_subgroup_too_gives_no_small_count_by_subtraction(hidden):
    frame = log(1)
    rows = frame.index[after(frame) & (frame["ward"] == "Surgery")]

    def shares(count):
        partial = frame.assign(**{hidden: frame[hidden].mask(frame.index.isin(rows[:count]))})
        (audit,) = audits(partial, subgroups=["ward"])
        found = finding(audit, "feature", "ward")
        return tuple(found.details["shares"]["window"]), found.effect

    seen = [shares(count) for count in (2, 3, 4, 5)]
    assert ({effect for _, effect in seen}, len(set(seen)) <= 2) == ({None}, True)
    exact, effect = shares(0)
    assert (effect is not None, exact != seen[0][0], exact == pytest.approx(seen[0][0], abs=0.012)) == (True,) * 3
