"""Whether production runs the model, and the update, that the configuration describes."""

import numpy as np

from detectors.core.disclosure import enough
from detectors.core.finding import Cause, Check
from detectors.core.shares import Share
from monitor.config.scoring import ScoringSettings
from monitor.core.rows import Rows
from monitor.prepare.scoring.rollout import DIFFERS, NOT_LIVE

# Inputs that are amended after the prediction change a few scores.
_FEW, _MOST = 0.1, 0.5
_REMEDY = "Deploy it, with since as its first day in use. If it was withdrawn, add a version without it."


def _check(cause: Cause, message: str, *, broken: bool) -> Check:
    return Check("quality", "deployment", message, p=float(not broken), material=broken, cause=cause)


def deployment_checks(scoring: ScoringSettings, rows: Rows) -> list[Check]:
    if not rows.extras.keys() & {DIFFERS, NOT_LIVE} or not enough(rows.patients.count):
        return []
    lacking = NOT_LIVE in rows.extras and rows.extras[NOT_LIVE][rows.has_score].any()
    if lacking and scoring.eras[-1].declared:
        message = f"The update has not gone live: the logged scores do not hold its correction. {_REMEDY}"
        return [_check(Cause.NOT_LIVE, message, broken=True)]
    if lacking and DIFFERS not in rows.extras:
        message = (
            "The recalibration is applied here, as the logged scores were not seen to hold it. A small one cannot be "
            "seen: if production logs corrected scores, set update_in_log = true, or it is applied twice."
        )
        return [Check("quality", "deployment", message, cause=Cause.APPLIED_HERE)]
    if DIFFERS not in rows.extras:
        return [
            _check(Cause.NOT_LIVE, "Nothing in the logged scores says that the correction is missing.", broken=False)
        ]
    file, known = scoring.artifact or scoring.function, np.isfinite(rows.extras[DIFFERS])
    if not enough(rows.patients[known].count):
        return [Check("quality", "deployment", f"Too few rows have both a logged score and one from {file}.")]
    share = Share.of(rows.extras[DIFFERS][known] == 1, rows.patients[known])
    message = f"Logged scores that are not those of {file}: {share}."
    if share.value > _MOST and scoring.eras and scoring.eras[-1].new_model:
        return [_check(Cause.NOT_LIVE, f"The update has not gone live. {message} {_REMEDY}", broken=True)]
    if broken := share.value > _FEW and enough(rows.patients[rows.extras[DIFFERS] == 1].count):
        message += " Production runs another model, or gives it other inputs. The logged scores are the ones audited."
    return [_check(Cause.OTHER_MODEL, message, broken=broken)]
