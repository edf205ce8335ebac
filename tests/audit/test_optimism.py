"""A reference that the model was fitted on."""

import pytest
from scipy.special import expit, logit
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier

from tests.logs import actions, after, audits, log, reweighted

NAMED = "may have been fitted on the rows of its reference"
FOREST = RandomForestClassifier(40, min_samples_leaf=5, random_state=0)
BOOSTING = GradientBoostingClassifier(max_depth=4, random_state=0)


def scored(frame, model, fitted_on):
    model.fit(fitted_on[["age", "lab"]], fitted_on["label"])
    return frame.assign(score=model.predict_proba(frame[["age", "lab"]])[:, 1])


@pytest.mark.parametrize(("model", "until"), [(FOREST, "2021-01-01"), (BOOSTING, "2021-01-01"), (FOREST, "2021-07-01")])
def test_a_fall_where_the_training_rows_end_gets_no_update(model, until):
    frame = log(4)
    found = audits(scored(frame, model, frame[~after(frame, until)]))
    advice = [audit.recommendation for audit in found if str(audit.window.start) >= until]
    assert {(each.action, NAMED in each.reason) for each in advice} == {("investigate", True)}


def test_the_same_fall_after_an_honest_reference_gets_a_refit():
    frame = scored(log(2, change=reweighted), FOREST, log(0, seed=1))
    assert actions(audits(frame))[-1] == "refit"


def test_training_says_that_a_steep_reference_is_honest():
    frame = log(2, change=reweighted)
    frame["score"] = expit(-1 + logit(frame["score"]) / 2)
    assert NAMED in audits(frame)[-1].recommendation.reason
    assert actions(audits(frame, training={"start": "2019-01-01", "end": "2019-12-31"}))[-1] == "refit"
