"""An amount of exploration that a schedule sets."""

import keras
import numpy as np


class Rate:
    """A number that compiled code reads. Keras does not look in here, so it is no weight to import, save or rewind."""

    def __init__(self, value: float) -> None:
        self.value = value
        self.variable = keras.Variable(np.float32(value), dtype="float32", trainable=False, autocast=False)

    def set(self, value: float) -> None:
        if value != self.value:
            self.value = value
            self.variable.assign(np.float32(value))
