"""What a model, and an update to it, come to in patients."""

from monitor.core.record import Cases, Choice, Impact, Metrics, recorded
from monitor.core.rows import Rows
from monitor.updates.ladder import Comparing, Prediction


def cases_of(metrics: Metrics) -> Cases | None:
    """From the figures of a binary model with a threshold. None if any is unknown."""
    rate, recall, specificity = (
        own.value if (own := metrics.get(name)) else None for name in ("event_rate", "recall", "specificity")
    )
    if rate is None or recall is None or specificity is None:
        return None
    false_flags = round(1000 * (1 - rate) * (1 - specificity))
    missed, found = round(1000 * rate * (1 - recall)), round(1000 * rate * recall)
    return Cases(flagged=found + false_flags, missed=missed, false_flags=false_flags)


def impact_of(ladder: Comparing, rows: Rows, advised: Prediction) -> Impact | None:
    """An update beside the deployed model, on the same rows."""

    def cases(prediction: Prediction) -> Cases | None:
        return cases_of(recorded(ladder.metrics(rows, prediction)))

    def choice(prediction: Prediction | None) -> Choice | None:
        if prediction is None or prediction.threshold is None or (own := cases(prediction)) is None:
            return None
        return Choice(threshold=float(f"{prediction.threshold:.4g}"), **dict(own))

    deployed = ladder.deployed(rows)
    if (now := cases(deployed)) is None or (then := cases(advised)) is None:
        return None
    same_scale = deployed.score_type == advised.score_type == "probability"
    return Impact(
        deployed=now,
        advised=then,
        same_threshold=choice(Prediction(advised.scores, deployed.threshold, "probability") if same_scale else None),
        same_flags=choice(ladder.flagging_as_many(rows, deployed, advised)),
    )
