"""Acting from a SavedModel, which needs TensorFlow."""

import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.core import InputError
from tfrl.core.library_logs import library_logs_hidden
from tfrl.runtime.description import DESCRIBE
from tfrl.runtime.exported import ExportedActor

_MODEL_FILES = "saved_model.pb", "variables/*", "assets/*"


class SavedModelActor(ExportedActor):
    """An actor for a SavedModel. It keeps the files in memory, so that a copy has the same policy anywhere."""

    KIND = "a SavedModel"
    HANDLES = ("_signatures",)

    def __init__(self, path: Path, seed: int | None) -> None:
        self._source = str(path)
        files = [file for pattern in _MODEL_FILES for file in path.glob(pattern) if file.is_file()]
        self._files = {file.relative_to(path).as_posix(): file.read_bytes() for file in files}
        if _is_taken_literally(path):
            self._load(path)
        else:
            self.connect()
        super().__init__(self.ask_description(self._signatures, self._source), seed)

    def connect(self) -> None:
        parent = None if _is_taken_literally(Path(tempfile.gettempdir())) else "/tmp"
        with tempfile.TemporaryDirectory(prefix="tfrl-", dir=parent) as folder:
            for name, content in self._files.items():
                Path(folder, name).parent.mkdir(exist_ok=True)
                Path(folder, name).write_bytes(content)
            self._load(Path(folder))

    def _load(self, folder: Path) -> None:
        try:
            with library_logs_hidden(main_thread_only=True):
                self._signatures = tf.saved_model.load(str(folder)).signatures
        except Exception as error:  # Each of the folder's files fails with a class of its own.
            raise InputError(
                f"{self._source} is not a whole SavedModel. Copy or export it again. TensorFlow said: {error}"
            ) from error

    def call_signature(self, signature: str, inputs: dict[str, np.ndarray]) -> Mapping[str, Any]:
        keywords = {} if signature == DESCRIBE else self.description.keywords()
        return self._signatures[signature](
            **{keywords.get(name, name): tf.constant(each) for name, each in inputs.items()}
        )


def _is_taken_literally(path: Path) -> bool:
    """Returns whether TensorFlow can load from a path, which it reads as a glob pattern and needs in UTF-8."""
    return not re.search(r"[*?\[\\\ud800-\udfff]", path.as_posix())
