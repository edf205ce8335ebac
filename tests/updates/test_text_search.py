"""The search over encodings of text and kernels, on synthetic reports."""

import numpy as np
import pytest
import skops.io
from scipy.special import expit
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline

from monitor.jobs.export import export_update
from monitor.jobs.loading import load_config
from monitor.updates.learners import classifiers, regressors
from tests.logs import after, audits, log, project

KEYS = {"score": None, "artifact": "m.skops", "text": ["note"], "numeric": None, "categorical": None}
FILLER = ["heart", "normal", "lungs", "clear", "bones", "intact", "stable", "mild"]


def reports(seed):
    """From 2021 both classes have the same runs of up to four words, and only five in a row tell them apart."""
    frame, rng = log(1, rows=1200, seed=seed), np.random.default_rng(seed)
    positive = frame["label"].to_numpy(bool) ^ (rng.random(len(frame)) < 0.03)

    def note(event, late):
        first, second = ("advised", "declined") if event else ("declined", "advised")
        parts = [f"chest follow up scan {first}", f"liver follow up scan {second}"] if late else [first]
        return " ".join(f"{part} end {rng.choice(FILLER)} start" for part in rng.permutation(parts))

    return frame.assign(note=list(map(note, positive, after(frame, "2021-01-01"))))


def exported(folder, **updates):
    frame = reports(1)
    past = frame[~after(frame, "2021-01-01")]
    deployed = make_pipeline(TfidfVectorizer(), LogisticRegression(C=100)).fit(past["note"], past["label"])
    skops.io.dump(deployed, folder / "m.skops")
    config, steps = load_config(project(folder, frame, **KEYS, updates=updates)), []
    export_update(config, "m", folder / "update", lambda step, done=None: steps.append(step))
    file = folder / "update" / "model.skops"
    return skops.io.load(file, trusted=skops.io.get_untrusted_types(file=file)), "\n".join(steps)


def auroc_on_new_reports(model):
    frame = reports(2).loc[lambda rows: after(rows, "2021-01-01")]
    return roc_auc_score(frame["label"], model.predict_proba(frame[["note"]])[:, 1])


@pytest.mark.slow
def test_longer_phrases_win_where_only_they_separate_the_classes(tmp_path):
    model, progress = exported(tmp_path)
    assert model["encode"].named_transformers_["text0"].ngram_range == (1, 6)
    assert auroc_on_new_reports(model) > 0.9
    assert "polynomial kernel" in progress and "radial kernel" in progress


@pytest.mark.slow
def test_a_users_grid_tunes_the_encoding_within_the_budget(tmp_path):
    grid = {"C": [10], "text__ngram_range": [[1, 4], [5, 5]], "text__use_idf": [False]}
    estimators = [{"estimator": "sklearn.linear_model.LogisticRegression", "grid": grid}]
    model, progress = exported(tmp_path, estimators=estimators, max_fits=7)
    words = model["encode"].named_transformers_["text0"]
    assert (words.ngram_range, words.use_idf, model["model"].C) == ((5, 5), False, 10)
    assert auroc_on_new_reports(model) > 0.9
    assert "6-grams" not in progress


@pytest.mark.parametrize(
    ("grid", "text", "message"),
    [
        ({"text__ngrams": [[1, 6]]}, ["note"], "unknown key text__ngrams; the keys for text are text__ngram_range"),
        ({"text__ngram_range": [1, 6]}, ["note"], "as in [[1, 3], [1, 6]]"),
        ({"text__ngram_range": [[3, 1]]}, ["note"], "the shortest and longest length"),
        ({"text__min_df": [1.5]}, ["note"], "a number of rows, or a share"),
        ({"text__min_df": [2]}, None, "no text column"),
    ],
)
def test_a_bad_grid_for_text_is_refused_before_any_study(cli, tmp_path, grid, text, message):
    updates = {"estimators": [{"estimator": "sklearn.svm.LinearSVC", "grid": grid}]}
    ran = cli("audit", project(tmp_path, log(1).assign(note="clear"), text=text, updates=updates))
    assert ran.status == 2
    assert message in " ".join(ran.err.split())


def test_the_kernels_learn_a_combination_of_words_that_linear_models_cannot():
    first, second = np.random.default_rng(0).integers(0, 2, (2, 400))
    notes = [f"{['new', 'old'][a]} and {['growing', 'gone'][b]}" for a, b in zip(first, second, strict=True)]
    matrix, labels = TfidfVectorizer().fit_transform(notes), first ^ second
    for learners in (classifiers(sparse=True, width=1, probabilities=True), regressors(sparse=True)):
        scores = {
            learner.description: learner.estimator.fit(matrix[:300], labels[:300]).score(matrix[300:], labels[300:])
            for learner in learners
        }
        assert min(scores["SVM with a polynomial kernel"], scores["SVM with a radial kernel"]) > 0.6
        assert scores[learners[0].description] < min(0.9, scores["SVM with a polynomial kernel"])


def rare_words(seed):
    """From 2021 the outcome follows other words, of which there are too many for a few months to teach."""
    frame, rng = log(8, rows=1500, seed=seed), np.random.default_rng(seed)
    words, effects = rng.integers(0, 1500, (len(frame), 8)), rng.normal(0, 0.7, (2, 1500))
    before, now = (each[words].sum(axis=1) - 1.5 for each in effects)
    truth = np.where(after(frame), 0.8 * now + 0.6 * (before + 1.5), before) + 1.5 * after(frame, "2022-07-01")
    notes = [" ".join(f"w{word}" for word in note) for note in words]
    return frame.assign(note=notes, score=expit(before), label=rng.random(len(frame)) < expit(truth))


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1])
def test_a_stand_in_learns_from_the_rows_between_two_changes(seed):
    keys = {"text": ["note"], "numeric": None, "categorical": None, "subgroups": None, "window": "year"}
    study = audits(rare_words(seed), **keys, updates={"max_fits": 6})[-1].study
    losses = {trial.candidate: trial.loss for trial in study.trials if not trial.declined}
    assert study.period.start.year == 2022
    assert losses["refit_all"] < losses["refit_recent"]
