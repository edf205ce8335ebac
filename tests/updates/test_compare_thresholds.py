"""`compare` at several thresholds, on a synthetic log."""

import pytest
from sklearn.metrics import recall_score

from tests.logs import log

FRAME = log(0, rows=500).assign(new=lambda df: df["score"] ** 0.8)


@pytest.fixture
def compare(cli, tmp_path):
    def run(*options, frame=FRAME):
        frame.to_csv(tmp_path / "cases.csv", index=False)
        return cli("compare", tmp_path / "cases.csv", "--label=label", "--baseline=score", "--candidate=new", *options)

    return run


def test_each_threshold_gives_what_it_gives_alone(compare):
    each = compare("--threshold=0.3", "--threshold=0.1", "--threshold=0.3", "--json").json["thresholds"]
    assert [result["threshold"] for result in each] == [0.3, 0.1]
    together = compare("--threshold=0.3", "--threshold=0.1").text
    for result in each:
        threshold = result.pop("threshold")
        assert result == compare(f"--threshold={threshold}", "--json").json
        assert f"At a threshold of {threshold} {compare(f'--threshold={threshold}').text}" in together
        recall = recall_score(FRAME["label"], FRAME["new"] >= threshold)
        assert result["metrics"]["new"]["recall"]["value"] == pytest.approx(recall)


def test_thresholds_that_differ_by_a_few_patients_are_refused(compare):
    assert 0 < FRAME["score"].between(0.2, 0.201, "left").sum() < 11
    percent = FRAME.assign(score=100 * FRAME["score"], new=100 * FRAME["new"])
    ran = compare("--threshold=20", "--threshold=50", "--threshold=20.1", "--score-type=percent", frame=percent)
    assert (ran.status, ran.out) == (2, "")
    assert "20 and 20.1 differ by fewer than 11 patients" in ran.err
