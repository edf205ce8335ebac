"""A fitted model as a file that runs without driftrounds."""

import io
import pickletools
import sys
from typing import Any

import cloudpickle
import numpy as np
from scipy import special

from monitor.core.errors import InputError
from monitor.prepare.scoring.opening import is_function


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        # SciPy's ufuncs name no module, so pickle would take the first that has imported them, such as one of ours.
        if isinstance(value, np.ufunc) and getattr(special, name := value.__name__, None) is value:
            return getattr, (special, name)
        return super().reducer_override(value)


def saved(model: Any) -> tuple[str, bytes, set[str]]:
    """A model's file: its name, its content, and the modules that it takes to run."""
    if isinstance(model, bytes):
        return "model.onnx", model, {"onnxruntime"}
    if is_function(model):
        try:
            _Pickler(file := io.BytesIO()).dump(model)
        except Exception as error:
            raise InputError(
                f"The function that updates.train returned cannot be saved ({type(error).__name__}). It may hold only "
                "what can be pickled, so no open file or session. Or return ONNX."
            ) from None
        content = file.getvalue()
        named = {text.partition(".")[0] for _, text, _ in pickletools.genops(content) if isinstance(text, str)}
        return "model.pickle", content, {"cloudpickle", "numpy", "pandas", *(named & set(sys.modules))}
    import skops.io

    content = skops.io.dumps(model)
    usual = {"sklearn", "skops", "numpy", "scipy", "pandas"}
    return "model.skops", content, {*usual, *skops.io.get_untrusted_types(data=content)}
