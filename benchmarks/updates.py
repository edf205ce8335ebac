"""Is the advice the right one, and how much does following it lose against knowing the best action?

A logistic model file with 8 features and 10,000 reference rows; then one window that lies wholly after a change.
Each policy's update is scored by its expected log loss on 50,000 later cases.
"""

from collections import Counter
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

from benchmarks.running import main, rate
from benchmarks.synthetic import EFFECTS, Change, true_log_odds
from monitor.audit.decide.step import step
from monitor.audit.decide.summary import summarise
from monitor.audit.evidence.checkpoint import Checkpoint
from monitor.audit.reference.plan import plan_afresh
from monitor.config import parse_model
from monitor.prepare.reader import Reader, Supplied
from monitor.tasks import task_of

FEATURES = [f"x{index}" for index in range(8)]
SCENARIOS = {
    "No drift": (Change(), "keep"),
    "Case mix only": (Change(case_mix=0.7), "keep"),
    "Odds x1.5": (Change(odds=1.5), "recalibrate"),
    "Slope 0.6": (Change(slope=0.6), "recalibrate"),
    "Four coefficients moved by 0.35": (Change(coefficients=0.35), "refit"),
    "A new interaction of 0.7": (Change(interaction=0.7), "retrain"),
}
SIZES = (2000, 10_000)
POLICIES = ("Follow the advice", "Never update", "Always recalibrate", "Always refit")
SETTINGS = {
    "source": "frame",
    "artifact": "model",
    "time": "time",
    "label": "label",
    "threshold": 0.2,
    "numeric": FEATURES,
    "training": {"start": "2019-01-01", "end": "2019-12-31"},
    "reference": {"start": "2020-01-01", "end": "2020-12-31"},
    "window": "year",
    "label_delay": "0d",
}


def cases(rng, size, year, change):
    latent = rng.standard_normal((size, 8)) + change.case_mix * EFFECTS / (EFFECTS @ EFFECTS)
    risk = expit(true_log_odds(latent, True, change)[1])
    time = pd.Timestamp(year, 1, 1) + pd.to_timedelta(np.sort(rng.random(size)) * 365, "D")
    return pd.DataFrame(latent, columns=FEATURES).assign(time=time, risk=risk, label=rng.random(size) < risk)


def advise(frame, model):
    """The whole audit, as its one step, which gives the advised fit as well."""
    (version,), now = parse_model("model", SETTINGS, ".").versions, pd.Timestamp("2022-01-02").to_pydatetime()
    plan, reader = plan_afresh("model", Reader.open(version, task_of(version), now, supplied=Supplied(frame, model)))
    (span,) = reader.closed_windows()
    made = step(plan, Checkpoint(), summarise(plan, reader.read(span)), plan.past(reader))
    return made.audit, made.update if made.audit.recommendation.candidate else None


def with_interaction(frame):
    return frame[FEATURES].assign(both=frame["x0"] * frame["x2"])


def trial(seed, rows, change):
    rng = np.random.default_rng(seed)
    training, reference = (cases(rng, 10_000, year, Change()) for year in (2019, 2020))
    window, later = cases(rng, rows, 2021, change), cases(rng, 50_000, 2022, change)

    def risks(estimator, frame=later):
        return estimator.predict_proba(frame[FEATURES])[:, 1]

    model = LogisticRegression().fit(training[FEATURES], training["label"])
    audit, update = advise(pd.concat([training, reference, window]), model)
    advised = risks(update.estimator if update and update.estimator else model)
    if update and update.recalibration:
        advised = expit(update.recalibration.intercept + update.recalibration.slope * logit(advised))
    correction = LogisticRegression(C=1e6).fit(logit(risks(model, window))[:, None], window["label"])
    predictions = [
        advised,
        risks(model),
        correction.predict_proba(logit(risks(model))[:, None])[:, 1],
        risks(LogisticRegression().fit(window[FEATURES], window["label"])),
        LogisticRegression()
        .fit(with_interaction(window), window["label"])
        .predict_proba(with_interaction(later))[:, 1],
    ]
    truth = later["risk"].to_numpy()
    clipped = np.clip(predictions, 1e-6, 1 - 1e-6)
    return audit.recommendation.action, -(truth * np.log(clipped) + (1 - truth) * np.log(1 - clipped)).mean(axis=1)


def advice(bench):
    def share_right(right, trials):
        return rate([action == right for action, _ in trials])

    def others(right, trials):
        counts = Counter(action for action, _ in trials if action != right)
        return ", ".join(f"`{action}` {count}" for action, count in counts.most_common())

    def row(name, change, right):
        figures = [(size, partial(figure, right)) for size in SIZES for figure in (share_right, others)]
        return [name, f"`{right}`", *(bench.cell(figure, trial, rows=size, change=change) for size, figure in figures)]

    columns = [f"{what}, {size:,} rows" for size in SIZES for what in ("Right", "Other advice")]
    bench.table(["Change", "Right action", *columns], [row(name, *scenario) for name, scenario in SCENARIOS.items()])


def regret(bench):
    def mean_regrets(size):
        regrets = []
        for change, _ in SCENARIOS.values():
            losses = np.array([outcome for _, outcome in bench.repeat(trial, rows=size, change=change)])
            # Against each scenario's best on average: a policy, or a refit that is told of the interaction.
            regrets.append(1000 * (losses[:, :-1] - losses.mean(axis=0)[1:].min()))
        overall = np.mean(regrets, axis=0)
        errors = 1.96 * overall.std(axis=0) / np.sqrt(bench.runs)
        return [f"{mean:.2f} (+-{error:.2f})" for mean, error in zip(overall.mean(axis=0), errors, strict=True)]

    bench.table(["Mean regret x 1,000", *POLICIES], [[f"{size:,} rows", partial(mean_regrets, size)] for size in SIZES])


if __name__ == "__main__":
    main(__doc__, 100, advice, regret)
