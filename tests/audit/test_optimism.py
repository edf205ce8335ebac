"""A reference that the model was fitted on."""

import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier, RandomForestRegressor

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


def of_another_task(task, fitted_on_reference):
    """A forest's log. If it was fitted on other rows, the outcomes change where the reference ends."""
    frame, rng = log(2), np.random.default_rng(0)
    inputs, a, b = frame[["age", "lab"]], (frame["age"] - 60) / 10, frame["lab"] - 5
    past = log(0, seed=1)[["age", "lab"]] if not fitted_on_reference else inputs[~after(frame)]

    def outcomes(a, b):
        if task == "regression":
            return 3 + a - b + 1.5 * rng.normal(size=len(a))
        return np.array(list("ABC"))[(np.c_[a, b, 0 * a] + rng.gumbel(size=(len(a), 3))).argmax(axis=1)]

    frame["label"] = outcomes(a, b if fitted_on_reference else b.mask(after(frame), -b))
    known = frame["label"][past.index] if fitted_on_reference else outcomes((past["age"] - 60) / 10, past["lab"] - 5)
    if task == "regression":
        frame["score"] = RandomForestRegressor(20, min_samples_leaf=3, random_state=0).fit(past, known).predict(inputs)
        return frame, {"task": task, "threshold": None}
    frame[list("ABC")] = FOREST.fit(past, known).predict_proba(inputs)
    return frame, {"task": task, "threshold": None, "score": {name: name for name in "ABC"}}


@pytest.mark.parametrize("task", ["regression", "multiclass"])
@pytest.mark.parametrize("fitted_on_reference", [True, False])
def test_other_tasks_tell_an_optimistic_reference_from_a_real_fall(task, fitted_on_reference):
    frame, keys = of_another_task(task, fitted_on_reference)
    advice = audits(frame, **keys)[-1].recommendation
    assert (advice.action, NAMED in advice.reason) == (("refit", False), ("investigate", True))[fitted_on_reference]
