"""Compiling, differentiating and looping on the Keras backend in use. Nothing else asks which one that is.

Each backend's module defines the same functions, and `backend/tensorflow.py` documents them. Code above this package
assigns Keras variables as if it ran eagerly. An argument named `state` lists every variable that the code may read or
assign, which JAX needs in order to make the code a pure function.
"""

# ruff: noqa: F403

from typing import TYPE_CHECKING

import keras

from tfrl.backend.common import *
from tfrl.core import InputError

TRACES_TO_TENSORFLOW = keras.backend.backend() == "tensorflow"
COMPILES_ENVS = keras.backend.backend() == "jax"
"""Whether a policy and an env that is written in JAX can be one compiled function."""

if TYPE_CHECKING or TRACES_TO_TENSORFLOW:
    from tfrl.backend.tensorflow import *
elif keras.backend.backend() == "jax":
    from tfrl.backend.jax import *
elif keras.backend.backend() == "torch":
    from tfrl.backend.torch import *
else:
    raise InputError(f"The Keras backend is {keras.backend.backend()!r}. Set KERAS_BACKEND to tensorflow or jax.")
