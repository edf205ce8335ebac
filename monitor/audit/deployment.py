"""Whether production runs the model, and the update, that the configuration describes."""

import numpy as np

from detectors.core.finding import Check
from detectors.core.patients import MIN_PATIENTS
from detectors.core.shares import Share
from monitor.config.scoring import ScoringSettings
from monitor.core.record import OTHER_MODEL
from monitor.core.rows import Rows
from monitor.prepare.scoring.rollout import DIFFERS, NOT_LIVE

# It alerts, but the logged scores are still production's, and so are fit to judge by.
NEVER_LIVE = "not_live"
# It does not alert: without update_in_log, a correction that the log is not seen to hold is applied by the audit.
APPLIED_HERE = "applied_here"
# Inputs that are amended after the prediction change a few scores.
_FEW, _MOST = 0.1, 0.5
_REMEDY = "Deploy it, and set since to its first day in use; or remove the version."


def _check(cause: str, message: str, *, broken: bool) -> Check:
    return Check("quality", "deployment", message, p=float(not broken), material=broken, details={"cause": cause})


def deployment_checks(scoring: ScoringSettings, rows: Rows) -> list[Check]:
    if not rows.extras.keys() & {DIFFERS, NOT_LIVE} or rows.patients.count < MIN_PATIENTS:
        return []
    lacking = NOT_LIVE in rows.extras and rows.extras[NOT_LIVE][rows.has_score].any()
    if lacking and scoring.eras[-1].declared:
        message = f"The update has not gone live: the logged scores do not hold its correction. {_REMEDY}"
        return [_check(NEVER_LIVE, message, broken=True)]
    if lacking and DIFFERS not in rows.extras:
        message = (
            "The recalibration is applied here, as the logged scores were not seen to hold it. A small one cannot be "
            "seen: if production logs corrected scores, set update_in_log = true, or it is applied twice."
        )
        return [Check("quality", "deployment", message, details={"cause": APPLIED_HERE})]
    if DIFFERS not in rows.extras:
        return [_check(NEVER_LIVE, "Nothing in the logged scores says that the correction is missing.", broken=False)]
    file, known = scoring.artifact or scoring.function, np.isfinite(rows.extras[DIFFERS])
    if rows.patients[known].count < MIN_PATIENTS:
        return [Check("quality", "deployment", f"Too few rows have both a logged score and one from {file}.")]
    share = Share.of(rows.extras[DIFFERS][known] == 1, rows.patients[known])
    message = f"Logged scores that are not those of {file}: {share}."
    if share.value > _MOST and scoring.eras and scoring.eras[-1].new_model:
        return [_check(NEVER_LIVE, f"The update has not gone live. {message} {_REMEDY}", broken=True)]
    if broken := share.value > _FEW and rows.patients[rows.extras[DIFFERS] == 1].count >= MIN_PATIENTS:
        message += " Production runs another model, or gives it other inputs. The logged scores are the ones audited."
    return [_check(OTHER_MODEL, message, broken=broken)]
