# Keras's layers inherit from this one class of TensorFlow's. If mypy did not know it, it would let a layer, and so an
# agent, have any attribute at all.
from typing import Any

class __internal__:
    class tracking:
        class AutoTrackable: ...

def __getattr__(name: str) -> Any: ...
