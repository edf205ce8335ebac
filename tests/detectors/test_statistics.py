"""Each statistic against an independent source."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats
from scipy.spatial.distance import jensenshannon
from scipy.special import expit, logit
from sklearn import metrics as sk
from statsmodels.stats import contingency_tables, inter_rater, multitest, power, proportion

import detectors as d
from detectors.core.patients import Patients
from detectors.data.distribution import familiar_distances
from detectors.data.numeric import visible_shift
from detectors.paired.difference import net_benefits, paired_mean
from detectors.performance.input_effects import InputEffects
from detectors.performance.power import cases_to_see_drop
from detectors.performance.quantity import Quantities, quantity_metrics, quantity_slope
from detectors.performance.risk_degradation import risk_harms
from detectors.performance.several import class_metrics, label_metrics
from detectors.performance.stays import alert_rate, stay_metrics
from detectors.performance.trend import trend


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


def scored(rng, size=800):
    risk = rng.beta(1.5, 5, size).round(2).clip(0.01, 0.99)  # Rounded, so that there are ties.
    return (rng.random(size) < expit(0.8 * logit(risk))).astype(int), risk


def values(metrics, names):
    return {name: metrics[name].value for name in names}


@pytest.mark.parametrize("weighted", [False, True])
def test_binary_metrics_equal_scikit_learns(rng, weighted):
    y, p = scored(rng)
    w = {"sample_weight": rng.uniform(1, 5, len(y)) if weighted else None}
    expected = {
        "auroc": sk.roc_auc_score(y, p, **w),
        "auprc": sk.average_precision_score(y, p, **w),
        "precision": sk.precision_score(y, p >= 0.3, **w),
        "recall": sk.recall_score(y, p >= 0.3, **w),
        "specificity": sk.recall_score(y, p >= 0.3, pos_label=0, **w),
        "f1": sk.f1_score(y, p >= 0.3, **w),
        "brier": sk.brier_score_loss(y, p, **w),
        "log_loss": sk.log_loss(y, p, **w),
    }
    ours = d.binary_metrics(d.Outcomes.of(y, p, threshold=0.3, weights=w["sample_weight"]))
    assert values(ours, expected) == pytest.approx(expected)


def test_calibration_and_its_clustered_interval_equal_statsmodels(rng):
    y, p = scored(rng, 4000)
    patients, family = rng.integers(0, 1000, len(y)), sm.families.Binomial()
    robust = {"cov_type": "cluster", "cov_kwds": {"groups": patients}}
    slope = sm.GLM(y, sm.add_constant(logit(p)), family).fit(**robust)
    intercept = sm.GLM(y, np.ones(len(y)), family, offset=logit(p)).fit(**robust)
    ours = d.binary_metrics(d.Outcomes.of(y, p, patients=patients))
    for name, fit in (("calibration_slope", slope), ("calibration_intercept", intercept)):
        assert ours[name].value == pytest.approx(fit.params[-1], abs=1e-6)
        assert ours[name].interval == pytest.approx(fit.conf_int()[-1], abs=1e-3)


def test_ici_finds_a_known_gap(rng):
    p = rng.beta(2, 6, 100_000)
    truth = expit(0.7 * logit(p) + 0.1)
    ici = d.binary_metrics(d.Outcomes.of(rng.random(len(p)) < truth, p), only=["ici"])["ici"]
    assert ici.value == pytest.approx(np.abs(truth - p).mean(), abs=0.004)


def test_recall_has_the_exact_interval():
    recall = d.binary_metrics(d.Outcomes.of([1] * 56, [1] * 37 + [0] * 19), "flag")["recall"]
    assert recall.interval == pytest.approx(tuple(stats.binomtest(37, 56).proportion_ci()))


@pytest.mark.parametrize(("lost", "gained"), [(2, 10), (9, 2), (0, 0), (5, 5), (300, 360)])
def test_mcnemar_equals_statsmodels(lost, gained):
    ours = d.mcnemar([1] * lost + [0] * gained + [1, 0], [0] * lost + [1] * gained + [1, 0])
    assert ours.p == pytest.approx(contingency_tables.mcnemar([[1, lost], [gained, 1]]).pvalue)


def test_clustered_mcnemar_equals_a_permutation_of_patients(rng):
    first, second, patients = rng.random(60) < 0.5, rng.random(60) < 0.7, rng.integers(0, 12, 60)
    totals = np.bincount(patients, second * 1.0 - first)
    exact = stats.permutation_test((totals,), np.sum, permutation_type="samples", n_resamples=np.inf)
    assert d.mcnemar(first, second, patients).p == pytest.approx(exact.pvalue)


def test_delong_equals_the_papers_formula(rng):
    y, p = scored(rng, 300)
    q = p + rng.normal(0, 0.1, len(p))
    wins = [(np.sign(s[y == 1, None] - s[y == 0]) + 1) / 2 for s in (p, q)]
    gain = wins[1] - wins[0]
    variance = sum(gain.mean(axis=side).var(ddof=1) / gain.shape[1 - side] for side in (0, 1))
    ours = d.delong(d.Outcomes.of(y, p), d.Outcomes.of(y, q))
    assert (ours.value, ours.p) == pytest.approx((gain.mean(), 2 * stats.norm.sf(abs(gain.mean()) / variance**0.5)))


def test_paired_loss_equals_the_t_test(rng):
    a, b = rng.normal(size=(2, 50))
    assert paired_mean(a, b, np.ones(50), Patients(50)).p == pytest.approx(stats.ttest_rel(a, b).pvalue)


def test_net_benefit_weighs_false_alarms_by_the_odds():
    assert net_benefits(np.array([1.0, 0, 1, 0]), np.array([True, True, False, False]), 0.2).mean() == 0.75 / 4


def test_holm_equals_statsmodels(rng):
    p = rng.random(8) ** 3
    assert d.holm(p) == pytest.approx(multitest.multipletests(p, method="holm")[1])


def test_ks_and_jensen_shannon_equal_scipys(rng):
    a, b = rng.normal(size=700).round(1), rng.normal(0.2, 1.3, 400).round(1)
    # The summary has no cut among a few patients, so it may understate the distance a little, and never overstates it.
    assert -1e-12 < stats.ks_2samp(a, b).statistic - d.NumericDrift(a).check(b).effect < 11 / 700
    a, b = a.round().clip(-1, 1), b.round().clip(-1, 1)
    assert d.NumericDrift(a).check(b).effect == pytest.approx(stats.ks_2samp(a, b).statistic)
    p, q = rng.dirichlet([5] * 6, 2)
    assert familiar_distances(p, q)["jensen_shannon"] == pytest.approx(jensenshannon(p, q, base=2), abs=1e-4)


def test_correlations_equal_spearmans(rng):
    a, b, c = rng.normal(size=(3, 500))
    (pair,) = d.CorrelationDrift({"a": a, "b": a + b}).check({"a": a, "b": c}).details["pairs"]
    expected = [round(stats.spearmanr(a, other).statistic, 2) for other in (a + b, c)]
    assert [pair["reference"], pair["window"]] == expected


@pytest.mark.parametrize("linear", [False, True])
def test_kappa_and_its_interval_equal_statsmodels(rng, linear):
    a = rng.integers(0, 4, 3000)
    b = np.where(rng.random(3000) < 0.6, a, rng.integers(0, 4, 3000))
    theirs = inter_rater.cohens_kappa(sk.confusion_matrix(a, b), wt="linear" if linear else None)
    ours = d.kappa(a, b, linear=linear)
    assert ours.value == pytest.approx(theirs.kappa)
    assert ours.interval == pytest.approx((theirs.kappa_low, theirs.kappa_upp), abs=1e-3)


def test_class_metrics_equal_scikit_learns(rng):
    p = rng.dirichlet([1] * 5, 600)
    y, top = np.array([rng.choice(5, p=row) for row in p]), p.argmax(axis=1)
    expected = {
        "macro_auroc": sk.roc_auc_score(y, p, multi_class="ovr"),
        "accuracy": sk.accuracy_score(y, top),
        "micro_f1": sk.f1_score(y, top, average="micro"),
        "kappa": sk.cohen_kappa_score(y, top, weights="linear"),
        "log_loss": sk.log_loss(y, p),
        "mae": sk.mean_absolute_error(y, top),
    }
    assert values(class_metrics(y, p, np.ones(600), Patients(600), ordered=True), expected) == pytest.approx(expected)


def test_label_metrics_equal_scikit_learns(rng):
    p = rng.random((500, 6))
    y = (rng.random(p.shape) < p) * 1.0
    expected = {"macro_auroc": sk.roc_auc_score(y, p), "micro_f1": sk.f1_score(y, p >= 0.4, average="micro")}
    assert values(label_metrics(y, p, 0.4, np.ones(500), Patients(500)), expected) == pytest.approx(expected)


def test_quantity_metrics_equal_scikit_learns(rng):
    y, p = rng.gamma(3, size=(2, 300))
    expected = {"mae": sk.mean_absolute_error(y, p), "rmse": sk.root_mean_squared_error(y, p), "bias": np.mean(p - y)}
    assert values(quantity_metrics(Quantities.of(y, p)), expected) == pytest.approx(expected)


def test_a_quantitys_slope_equals_statsmodels(rng):
    patients, p = np.arange(3000) // 3, rng.gamma(4, 1, 3000)
    y = 1.2 * p + rng.normal(size=1000)[patients] * p
    fit = sm.OLS(y, sm.add_constant(p)).fit(cov_type="cluster", cov_kwds={"groups": patients})
    slope = quantity_slope(Quantities.of(y, p, patients))
    assert (slope.value, *slope.interval) == pytest.approx((fit.params[1], *fit.conf_int()[1]), abs=0.005)


def test_stay_metrics_on_stays_with_known_answers():
    # Four hours a stay. Twenty die and are flagged 3 hours before; of twenty who live, five are flagged twice apart.
    scores = np.array([[0, 1, 1, 1]] * 20 + [[1, 0, 1, 0]] * 5 + [[0, 0, 0, 0]] * 15).ravel()
    stays, hours = np.repeat(np.arange(40), 4), np.tile(np.arange(4.0), 40)
    outcomes = d.Outcomes.of(stays < 20, scores, patients=stays)
    expected = {"stay_recall": 1.0, "stay_specificity": 0.75, "lead_time_hours": 3.0}
    assert values(stay_metrics(outcomes, stays, hours, 4 - hours), expected) == expected
    assert alert_rate(outcomes, stays, hours / 24, 1.0).value == pytest.approx(100 * 30 / (160 / 24))


def test_trend_equals_weighted_least_squares(rng):
    x, errors = np.arange(12.0), rng.uniform(0.005, 0.01, 12)
    y = 0.8 - 0.004 * x + rng.normal(0, 0.03, 12)
    theirs, ours = sm.WLS(y, sm.add_constant(x), errors**-2).fit(), trend(x, y, errors)
    assert (ours.value, ours.p) == pytest.approx((theirs.params[1], theirs.pvalues[1]))
    assert (ours.low, ours.high) == pytest.approx(tuple(theirs.conf_int()[1]))


def test_sample_size_equals_statsmodels():
    size = power.NormalIndPower().solve_power(proportion.proportion_effectsize(0.82, 0.72), alpha=0.05, power=0.8)
    assert cases_to_see_drop(0.82, 0.72) == np.ceil(size)


def test_the_shift_said_to_be_visible_is_seen_about_four_times_in_five(rng):
    shift = visible_shift(250, 1e-4)
    checks = [d.NumericDrift(rng.normal(size=500)).check(rng.normal(shift, 1, 500)) for _ in range(150)]
    assert 0.75 <= np.mean([d.judge([check], 1e-4)[0].status == "alert" for check in checks]) <= 0.97


def test_expected_performance_follows_the_case_mix(rng):
    def sample(centre):
        logits = rng.normal(centre, 1.0 if centre < -1.5 else 1.6, 40_000)
        return d.Outcomes.of(rng.random(len(logits)) < expit(0.8 * logits), expit(logits), threshold=0.2)

    window = sample(-1)
    expected = d.expected_metrics(d.Curve.fit(sample(-2)), window)
    assert expected == pytest.approx(values(d.binary_metrics(window), expected), abs=0.02)


@pytest.mark.parametrize(
    ("before", "after", "harmful"), [(0, 0, False), (0, 0.5, True), (0.5, 0.5, False), (0.5, 0, False)]
)
def test_input_effects_count_only_when_they_have_grown(rng, before, after, harmful):
    def sample(tilt):
        a, b = rng.normal(size=(2, 6000))
        return d.Outcomes.of(rng.random(6000) < expit(a + b - 2 + tilt * (a - b)), expit(a + b - 2)), {"a": a, "b": b}

    reference = sample(before)
    effects = InputEffects(d.Curve.fit(reference[0]), *reference)
    harm = effects.test(effects.sums(*sample(after)), 1.5)
    assert (harm.material and harm.p < 1e-4) == harmful
    assert np.log(harm.value) == pytest.approx(after * 2**0.5, abs=0.2)


def test_copied_rows_rule_out_no_harm_that_their_originals_leave_open(rng):
    def sample(size):
        logits = rng.normal(-2, 1.2, size)
        return rng.random(size) < expit(logits), expit(logits)

    curve, (labels, risks) = d.Curve.fit(d.Outcomes.of(*sample(50_000))), sample(120)
    once, copied = (
        risk_harms(curve, d.Outcomes.of(labels.repeat(times), risks.repeat(times)), d.HarmLimits()) for times in (1, 30)
    )
    unnamed = d.Outcomes.of(labels.repeat(30), risks.repeat(30), patients=Patients(3600, unnamed=30))
    allowing = risk_harms(curve, unnamed, d.HarmLimits())
    assert (
        [test.ruled_out for test in allowing]
        == [test.ruled_out for test in once]
        != [test.ruled_out for test in copied]
    )
