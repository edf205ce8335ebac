"""The one name and the one explanation of each term that readers meet."""

from monitor.record import Action, Metric

# Name, then meaning.
METRICS = {
    "auroc": ("AUROC", "How well it ranks patients: 0.5 is a coin toss, 1 is perfect."),
    "auprc": ("AUPRC", "Average precision over all thresholds. It follows the event rate."),
    "precision": ("precision", "Of those flagged, the share who had the event."),
    "recall": ("recall", "Of those who had the event, the share flagged (sensitivity)."),
    "specificity": ("specificity", "Of those without the event, the share not flagged."),
    "f1": ("F1", "A balance of precision and recall: 1 is perfect."),
    "brier": ("Brier score", "Mean squared error of the risks: lower is better."),
    "log_loss": ("log loss", "A penalty for confident mistakes: lower is better."),
    "oe_ratio": ("observed / expected", "Events that happened over events predicted: 1 is right."),
    "calibration_intercept": ("calibration intercept", "0 is right; above 0, risks are too low."),
    "calibration_slope": ("calibration slope", "1 is right; below 1, risks are too extreme."),
    "ici": ("ICI", "The average gap between predicted and true risk: 0 is right."),
    "event_rate": ("event rate", "The share of cases with the event."),
    "flag_rate": ("flag rate", "The share of cases at or above the threshold."),
    "net_benefit": ("net benefit", "True alerts per case, less false ones weighted by the threshold."),
}
ACTIONS: dict[Action, tuple[str, str]] = {
    "keep": ("Keep", "There was enough data to see harm, and none was seen."),
    "recalibrate": ("Recalibrate", "Keep the model, and correct its risks or move its threshold."),
    "refit": ("Refit", "Fit the same kind of model again, on recent data."),
    "retrain": ("Retrain", "Build a new model."),
    "investigate": ("Investigate", "A person must look first: a feed broke, or no update mends the harm."),
    "insufficient_evidence": ("Insufficient evidence", "Too few outcomes are known to say."),
}


def metric_name(key: str) -> str:
    return METRICS[key][0] if key in METRICS else key


def sentence_case(text: str) -> str:
    return text[:1].upper() + text[1:]


def interval(metric: Metric | None, digits: int = 2) -> str:
    if metric is None or metric.value is None:
        return "\u2013"
    return f"{metric.value:.{digits}f} ({metric.low:.{digits}f} to {metric.high:.{digits}f})"


def p_value(p: float) -> str:
    return "< 0.0001" if p < 0.0001 else f"{p:.3g}"
