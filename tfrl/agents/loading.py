"""Opening a saved agent."""

import os
import re
import zipfile
from pathlib import Path
from typing import Any

import keras

from tfrl.agents.agent import Agent
from tfrl.core import InputError


def load(path: str | os.PathLike[str], custom_objects: dict[str, Any] | None = None, **overrides: Any) -> Any:
    """Opens an agent that `save` wrote. Unlike `keras.saving.load_model`, it can also change settings.

    Args:
        path: A `.keras` file.
        custom_objects: Your own classes by name: the agent's, if it is a subclass, and its layers'.
        **overrides: Settings to change, such as a lower `learning_rate` for fine-tuning.
    """
    file = Path(path).expanduser()
    if not file.exists():
        raise FileNotFoundError(f"{file} does not exist. Give a .keras file that an agent's save wrote.")
    if file.suffix != ".keras":
        raise InputError(
            f"{file} is not a .keras file. Open exports with tfrl.runtime.load, weights with load_weights."
        )
    if file.is_file() and not zipfile.is_zipfile(file):
        raise InputError(f"{file} is truncated, or is not a Keras file. Copy or save it again.")
    try:
        agent = keras.saving.load_model(file, custom_objects)
    except InputError:
        raise
    except Exception as error:  # HDF5 and zipfile report damage with errors of many classes.
        if missing := re.search(r"Could not locate \w+ '([^']+)'", str(error)):
            raise InputError(
                f"{file} needs {missing[1]}, which is not part of tfrl. "
                f"In Python, define or import it, then use tfrl.load(path, custom_objects={{{missing[1]!r}: ...}})."
            ) from error
        raise InputError(
            f"{file} cannot be opened. If it is damaged, copy or save it again. Keras said: {error}"
        ) from error
    if not isinstance(agent, Agent):
        raise InputError(f"{file} holds a {type(agent).__name__}, not a tfrl agent. Use keras.saving.load_model.")
    agent.change_settings(overrides)
    return agent
