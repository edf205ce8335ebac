"""Score rows with a LightGBM Booster. It takes its columns as the scikit-learn classes do, but cannot be refitted."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from monitor.config.inputs import InputSettings
from monitor.config.scoring import ScoringSettings
from monitor.core.errors import InputError
from monitor.prepare.protocols import Outputs
from monitor.prepare.scoring.base import Scored
from monitor.prepare.scoring.sklearn_model import SklearnScorer

# The objectives whose predictions are probabilities, by LightGBM's list of parameters.
_PROBABILITIES = ("binary", "cross_entropy", "multiclass", "multiclassova")


class LightGBMScorer(SklearnScorer):
    opaque = True

    def __init__(
        self, scoring: ScoringSettings, inputs: InputSettings, outputs: Outputs, booster: Any, signature: Sequence[str]
    ) -> None:
        objective = booster.dump_model(num_iteration=1).get("objective", "custom").split()[0]
        if not (objective in _PROBABILITIES or outputs.is_quantity or scoring.score_type in ("logit", "points")):
            raise InputError(
                f"The LightGBM model's objective, {objective}, gives no probabilities. Check task, or set score_type "
                'to "logit" or "points".'
            )
        columns = SimpleNamespace(booster_=booster, feature_names_in_=booster.feature_name())
        super().__init__(scoring, inputs, outputs, columns, signature=signature)
        self.estimator, self._booster = None, booster

    def run(self, inputs: Any) -> Scored:
        return self.outputs.from_array(self._booster.predict(inputs).reshape(len(inputs), -1)), None
