"""Acting from a SavedModel, which needs TensorFlow."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.errors import InputError
from tfrl.logs import library_logs_hidden
from tfrl.runtime.exported import ExportedActor


class SavedModelActor(ExportedActor):
    def __init__(self, path: Path, seed: int | None) -> None:
        try:
            with library_logs_hidden():
                self._signatures = tf.saved_model.load(str(path)).signatures
        except Exception as error:  # Each of the folder's files fails with a class of its own.
            raise InputError(
                f"{path} is not a whole SavedModel. Copy or export it again. TensorFlow said: {error}"
            ) from error
        super().__init__(self._ask_description(self._signatures, str(path)), seed)

    def _call(self, signature: str, inputs: dict[str, np.ndarray]) -> Mapping[str, Any]:
        return self._signatures[signature](**inputs)
