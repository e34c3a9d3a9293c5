"""Acting from the TFLite model inside a C header."""

import contextlib
import re
from pathlib import Path

from tfrl.core import InputError
from tfrl.runtime import micro, plain_c
from tfrl.runtime.exported import ExportedActor
from tfrl.runtime.litert import TFLiteActor

MARK = "A policy from tfrl, as a TFLite model"
"""A header begins with these words."""


def header_actor(path: Path) -> ExportedActor:
    """Runs it in LiteRT for Microcontrollers if that is installed and the header is for it, and else in LiteRT."""
    text = path.read_text("utf-8", "replace")
    if plain_c.MARK in text:
        raise InputError(f"{path} only declares a policy in plain C. Give its .c file.")
    if (array := re.search(r"unsigned char \w+_model\[\] = \{([\d,\s]+)\}", text)) is None:
        raise InputError(f"{path} is not a whole C header from tfrl. Copy or export it again.")
    model = bytes(int(number) % 256 for number in re.findall(r"\d+", array[1]))
    actor = TFLiteActor(model, str(path))
    actor.KIND = micro.MicroActor.KIND
    if "_OP_COUNT " in text and micro.is_installed():
        with contextlib.suppress(micro.DoesNotRun):
            return micro.MicroActor(model, actor.description)
    return actor
