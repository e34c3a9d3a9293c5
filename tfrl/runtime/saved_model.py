"""Reading a SavedModel. This is the one part of the runtime that needs TensorFlow."""

from pathlib import Path

import tensorflow as tf

from tfrl.errors import InputError
from tfrl.logs import native_logs_hidden
from tfrl.runtime.exported import Signatures


def read_signatures(path: Path) -> Signatures:
    try:
        with native_logs_hidden():
            return tf.saved_model.load(str(path)).signatures
    except Exception as error:  # Each of the folder's files fails with a class of its own.
        raise InputError(
            f"{path} is not a whole SavedModel. Copy or export it again. TensorFlow said: {error}"
        ) from error
