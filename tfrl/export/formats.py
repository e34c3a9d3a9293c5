"""The export formats. Each class refuses what its format cannot do, and writes, opens and checks a file of it."""

import importlib.util
import re
import warnings
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from tfrl import runtime
from tfrl.backend.private import all_layers
from tfrl.core import ExportError, InputError, files, missing_extra
from tfrl.export import modes, runtimes, worker
from tfrl.export.c.header import header_text
from tfrl.export.c.plain import write_plain_c
from tfrl.export.check import Check
from tfrl.export.learning import update_error
from tfrl.export.report import ExportReport
from tfrl.export.runtimes import MICRO
from tfrl.export.steps import Source
from tfrl.runtime import metadata, micro, plain_c
from tfrl.runtime.litert import TFLiteActor, description_in
from tfrl.runtime.loading import is_saved_model, newest_version

_FILES = "a .tflite, .c, .h or .onnx file"
_MISSPELT = {".lite", ".tfl", ".tflit", ".tflight", ".tf_lite"}
_OTHER_SUFFIXES = _MISSPELT | {".keras", ".h5", ".cc", ".cpp", ".hpp", ".pb", ".pt", ".pt2", ".xml", ".zip"}
_NOT_RUN_ON_MICRO = f"LiteRT, and only against the list of ops of {MICRO}. The 'micro' extra would run it there"


class Format:
    """A kind of export at a path. A subclass defines `write`, and the constructor refuses a bad path."""

    NAME: str
    """What the path becomes, for messages."""
    MODES: tuple[str, ...] = ()
    """The values of `quantize` that the format takes."""
    CALIBRATED_MODES: tuple[str, ...] = ()
    """The modes that need episodes, to measure the range of each tensor on."""
    FALLBACKS: ClassVar[dict[str, str]] = {}
    """The more exact mode to suggest when one fails the check."""
    ALTERNATIVE = ""
    """The formats to suggest when an export fails its check."""

    def __init__(self, path: Path, quantize: str | None, portable: bool) -> None:
        self.path, self.quantize, self.portable = path, quantize, portable
        if quantize and quantize not in self.MODES:
            raise InputError(self._mode_refusal())
        self._check_path()

    def export(self, source: Source, check: Check) -> ExportReport:
        """Writes the export under a temporary name, and gives it its own only when it has passed the check."""
        with files.drafting(self.target()) as draft:
            try:
                report = self.write(draft, source, check)
            except InputError as error:  # The runtime takes the draft for a user's damaged file.
                raise ExportError(
                    f"The export does not run, so nothing was written. Try another format. {error}"
                ) from error
            return replace(report, path=self._publish(draft))

    def write(self, draft: Path, source: Source, check: Check) -> ExportReport:
        """Converts the policy to the draft, opens that in the runtime that it is meant for, and checks it there."""
        raise NotImplementedError

    def target(self) -> Path:
        """Returns the path that the next export will have."""
        return self.path

    def sidecar(self, name: str) -> Path:
        """Returns the path for a further file that belongs to the export."""
        return Path(f"{self.path}.{name}")

    def runs_here(self) -> bool:
        """Returns whether this machine can play the export."""
        return True

    def _publish(self, draft: Path) -> Path:
        files.publish(draft, self.path)
        return self.path

    def _mode_refusal(self) -> str:
        return f"quantize is for a .tflite, .c or .h file, but {self.path} would be {self.NAME}. Leave it out."

    def _check_path(self) -> None:
        if self.path.is_dir():
            raise InputError(f"{self.path} is a folder, so a file cannot be written there. Choose another name.")
        self._check_replaceable(self.path)

    def _check_replaceable(self, path: Path) -> None:
        """An export replaces only an empty file or an export of its own format."""
        if path.is_dir() or (path.exists() and (content := path.read_bytes()) and not self._is_own(content)):
            raise InputError(
                f"The export would replace {path}, but that name is taken by another kind of export or a file of your "
                "own. Choose another name, or move that file away."
            )

    def _is_own(self, content: bytes) -> bool:
        return metadata.DESCRIPTION in content


class SavedModel(Format):
    """A folder of numbered SavedModels, as TF Serving polls it. Each export is the next version."""

    NAME = "a SavedModel"

    def write(self, draft: Path, source: Source, check: Check) -> ExportReport:
        worker.convert("saved_model:write_for_serving", source.policy, *check.data.calibration, path=str(draft))
        return check.run(runtime.load(draft), draft, "TensorFlow")

    def target(self) -> Path:
        return self.path / str(newest_version(self.path) + 1)

    def sidecar(self, name: str) -> Path:
        return self.path / name

    def _publish(self, draft: Path) -> Path:
        """If another process has just taken the next version, this export gets the one after it."""
        while True:
            try:
                files.publish(draft, target := self.target())
            except OSError:
                if not target.exists():
                    raise
            else:
                return target

    def _check_path(self) -> None:
        if self.path.suffix.lower() in _OTHER_SUFFIXES or self.path.is_file():
            raise InputError(f"Cannot export to {self.path}. Give {_FILES}, or a folder for a SavedModel.")
        if is_saved_model(self.path):
            raise InputError(f"{self.path} is itself a SavedModel. Give the folder that holds the numbered versions.")


class Onnx(Format):
    """An `.onnx` file with the greedy signature."""

    NAME = "an ONNX model"

    def __init__(self, path: Path, quantize: str | None, portable: bool) -> None:
        super().__init__(path, quantize, portable)
        if not all(map(importlib.util.find_spec, ("onnxruntime", "tf2onnx"))):
            raise missing_extra("An .onnx file", "onnx")

    def write(self, draft: Path, source: Source, check: Check) -> ExportReport:
        draft.write_bytes(worker.convert("onnx:onnx_model", source.policy))
        return check.run(runtime.load(draft), draft, "ONNX Runtime")


class TFLite(Format):
    """A `.tflite` file, which is tried in every runtime of LiteRT's that this machine has.

    A portable one has only the greedy signature, since a microcontroller needs memory for every signature. A trainable
    one also has the agent's update, which is checked against the agent's own.
    """

    MODES = modes.NAMES
    CALIBRATED_MODES = "int8", "full_int8"
    FALLBACKS: ClassVar = {"dynamic": "float16", "int8": "float16", "full_int8": "int8"}

    def write(self, draft: Path, source: Source, check: Check) -> ExportReport:
        model = self._converted(source, check, greedy_only=self.portable)
        runtimes.compare_interfaces(model, description_in(model, "The export"), check.examples)
        actor = _interpreted(model)
        obstacles, arena_size = runtimes.obstacles(model, all_layers(source.policy)), None
        if not obstacles[MICRO] and micro.is_installed():
            try:
                arena_size = _on_microcontroller(model, actor, check).arena_size
            except micro.DoesNotRun as error:
                obstacles[MICRO], model = str(error), runtimes.with_micro_fault(model, str(error))
        draft.write_bytes(model)
        report = check.run(actor, draft, "both of LiteRT's interfaces" + (f" and in {MICRO}" if arena_size else ""))
        difference = update_error(source.learning, model) if source.learning else None
        return replace(report, arena_size=arena_size, runtimes=obstacles, update_error=difference)

    def _converted(self, source: Source, check: Check, *, greedy_only: bool) -> bytes:
        if source.learning:
            return worker.convert("trainable:trainable_model", source.learning)
        options = {"quantize": self.quantize, "greedy_only": greedy_only}
        return worker.convert("tflite:tflite_model", source.policy, *check.data.calibration, **options)


class Header(TFLite):
    """A portable TFLite model in a C header, which must run in LiteRT for Microcontrollers."""

    FALLBACKS: ClassVar = {"full_int8": "int8"}
    ALTERNATIVE = "a .tflite or .c file"

    def write(self, draft: Path, source: Source, check: Check) -> ExportReport:
        interpreted = _interpreted(model := self._converted(source, check, greedy_only=True))
        try:
            if obstacle := runtimes.obstacles(model, all_layers(source.policy))[MICRO]:
                raise micro.DoesNotRun(obstacle)
            on_micro = _on_microcontroller(model, interpreted, check) if micro.is_installed() else None
        except micro.DoesNotRun as error:
            raise ExportError(
                f"This header would not run in {MICRO}: {error}. Nothing was written. Export a .tflite file for "
                "full LiteRT, or a .c file, which needs no interpreter."
            ) from None
        actor, arena_size = (on_micro, on_micro.arena_size) if on_micro else (interpreted, None)
        report = check.run(actor, draft, MICRO if on_micro else _NOT_RUN_ON_MICRO)
        draft.write_text(header_text(draft.stem, model, actor, check.examples, arena_size), "ascii")
        return replace(report, size=len(model), arena_size=arena_size)

    def _is_own(self, content: bytes) -> bool:
        """The header of plain C counts too, once its source is gone."""
        is_orphan = _has_mark(content, plain_c.MARK) and not self.path.with_suffix(".c").exists()
        return is_orphan or _has_mark(content, micro.MARK)


class PlainC(Format):
    """A `.c` file and its header, generated from a TFLite model. Its weights may be int8, but it computes in floats."""

    MODES = "int8", "dynamic"

    def write(self, draft: Path, source: Source, check: Check) -> ExportReport:
        model = worker.convert("tflite:model_for_c", source.policy, *check.data.calibration, quantize=self.quantize)
        interpreted = _interpreted(model)
        size = write_plain_c(draft, model, interpreted, check.examples, all_layers(source.policy))
        if self.runs_here():
            return replace(check.run(plain_c.CActor(draft), draft, "compiled C"), size=size)
        check.run(interpreted, draft, "LiteRT")  # The graph must pass, but its figures are not those of the C.
        return ExportReport(draft, self.quantize, size)

    def runs_here(self) -> bool:
        return plain_c.compiler() is not None

    def _mode_refusal(self) -> str:
        return (
            f"quantize is {self.quantize!r}, but plain C computes in float32. Give 'int8' for int8 weights, or export "
            "a .h file for an interpreter."
        )

    def _check_path(self) -> None:
        if re.search(r'["\\\x00-\x1f\ud800-\udfff]|\?\?', name := self.path.name):
            raise InputError(f"{name!r} has a character that C does not allow in an #include. Choose another name.")
        super()._check_path()
        self._check_replaceable(self.path.with_suffix(".h"))

    def _is_own(self, content: bytes) -> bool:
        return _has_mark(content, plain_c.MARK)


_BY_SUFFIX = {".tflite": TFLite, ".h": Header, ".c": PlainC, ".onnx": Onnx}
_BY_KERAS_NAME = {
    "tf_saved_model": (SavedModel, "a folder"),
    "litert": (TFLite, "a .tflite file"),
    "onnx": (Onnx, "an .onnx file"),
}


def format_for(path: Path, name: str | None, quantize: str | None, *, portable: bool, trainable: bool) -> Format:
    """Returns the format that the path's suffix chooses. `name` is Keras's name for it, and must agree if given."""
    suffix = path.suffix.lower()
    kind = _BY_SUFFIX.get(suffix, SavedModel)
    if name is not None and name not in _BY_KERAS_NAME:
        raise InputError(
            f"format is {name!r}, but must be 'tf_saved_model', 'litert' or 'onnx'. Or let the suffix choose."
        )
    if name is not None and _BY_KERAS_NAME[name][0] is not kind:
        raise InputError(f"format is {name!r}, so the path must be {_BY_KERAS_NAME[name][1]}, but it is {path}.")
    if portable and kind is not TFLite:
        raise InputError(f"portable is for a .tflite file, but the path is {path}. Leave it out.")
    if trainable and (kind is not TFLite or portable or quantize):
        raise InputError("trainable is for a .tflite file in float32, without portable or quantize. Export that apart.")
    chosen = kind(path, quantize, portable)
    if kind is SavedModel and suffix[1:2].isalpha() and name is None and not path.exists():
        warnings.warn(
            f"{suffix} is no format of tfrl's, so {path} becomes a folder of SavedModels. The formats are "
            f"{_FILES}, and a folder.",
            stacklevel=1,
        )
    return chosen


def _has_mark(content: bytes, mark: str) -> bool:
    return content.startswith(f"/* {mark}".encode())


def _interpreted(model: bytes) -> TFLiteActor:
    actor = TFLiteActor(model, "The export")
    actor.warns_of_saturation = False  # Held-out steps may lie beyond the calibrated ones. The check measures that.
    return actor


def _on_microcontroller(model: bytes, interpreted: TFLiteActor, check: Check) -> micro.MicroActor:
    """Opens the model in LiteRT for Microcontrollers. Raises `DoesNotRun` unless it acts there as in full LiteRT."""
    try:
        actor = micro.MicroActor(model, interpreted.description)
    except micro.DoesNotRun as error:
        raise micro.DoesNotRun(f"it failed there ({str(error).rstrip('.')})") from None
    actor.warns_of_saturation = False
    if not check.act_alike(actor, interpreted):
        raise micro.DoesNotRun("there it does not act like the agent")
    return actor
