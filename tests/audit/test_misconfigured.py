"""A reference that shows a mistake in the configuration gets `investigate`, and `check` says so."""

import pytest
import skops.io
from sklearn.linear_model import LogisticRegression

from tests.logs import audits, log, project

FRAME = log(1)


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (FRAME.assign(score=0.5), "flagged everybody"),
        (FRAME.assign(score=FRAME["score"] / 10), "flagged nobody"),
        (FRAME.assign(label=(FRAME["score"] >= 0.3).astype(int)), "model's own prediction"),
    ],
)
def test_risks_that_cannot_be_right_are_investigated(cli, tmp_path, frame, cause):
    advice = audits(frame)[-1].recommendation
    assert (advice.action, cause in advice.reason) == ("investigate", True)
    text = cli("check", project(tmp_path, frame)).text
    assert (cause in text, "ready to audit" in text) == (True, False)


@pytest.mark.parametrize("named", [False, True])
def test_check_gives_the_order_of_columns_that_a_model_does_not_name(cli, tmp_path, named):
    inputs = FRAME[["age", "lab"]]
    skops.io.dump(
        LogisticRegression().fit(inputs if named else inputs.to_numpy(), FRAME["label"]), tmp_path / "m.skops"
    )
    config = project(tmp_path, FRAME, score=None, artifact="m.skops", numeric=["lab", "age"], categorical=None)
    assert ("in the listed order: lab, age." in cli("check", config).text) == (not named)
