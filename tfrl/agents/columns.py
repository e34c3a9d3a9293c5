"""Keeping the names of logged figures harmless in the header of a CSV file."""

from typing import Any

import keras

_FORMULA_STARTS = "=", "+", "-", "@", "\t", "\r"


def report_epoch(callback: keras.callbacks.Callback, epoch: int, logs: dict[str, Any]) -> None:
    """Calls `on_epoch_end`. A `CSVLogger` gets other names for those that an env's info may have brought."""
    if isinstance(callback, keras.callbacks.CSVLogger):
        logs = {_column(name): value for name, value in logs.items()}
    callback.on_epoch_end(epoch, logs)


def _column(name: str) -> str:
    """The logger has a column `epoch` of its own, and a spreadsheet takes what follows an apostrophe for text."""
    if name == "epoch":
        return "info_epoch"
    return f"'{name}" if name.startswith(_FORMULA_STARTS) else name
