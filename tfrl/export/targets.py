"""For each kind of export: from what the converter wrote to the user's files, and an actor that runs those."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from tfrl import runtime
from tfrl.errors import ExportError, InputError
from tfrl.export import flatbuffer
from tfrl.export.blame import ops_in_layers
from tfrl.export.c.header import header_text
from tfrl.export.c.interface import Recording
from tfrl.export.c.plain import NoCode, plain_files
from tfrl.export.micro import missing_ops
from tfrl.export.request import HEADER, ONNX, PLAIN_C, PORTABLE, SAVED_MODEL, Request
from tfrl.files import size_of
from tfrl.policies import Policy
from tfrl.runtime import micro, plain_c
from tfrl.runtime.exported import ExportedActor
from tfrl.runtime.litert import TFLiteActor

_RUNTIMES = {SAVED_MODEL: "TensorFlow", ONNX: "ONNX Runtime"}
_MICRO = "LiteRT for Microcontrollers"
_Actor = TypeVar("_Actor", bound=ExportedActor)
_NEEDS_LITERT = ("float16", "dynamic")


class Draft(NamedTuple):
    """An export under its temporary name."""

    actor: ExportedActor
    checked_in: str
    size: int
    arena_size: int | None = None
    warning: str | None = None


class Finisher(NamedTuple):
    """Finishes what `worker.write` has left under the temporary name."""

    request: Request
    policy: Policy
    examples: list[np.ndarray]
    """A few rows of the policy's inputs, for a self-test."""
    agrees: Callable[[ExportedActor], bool]
    """Whether an actor acts like the agent."""

    def finish(self, path: Path) -> Draft:
        try:
            return self._finish(path)
        except InputError as error:  # The runtime takes it for a user's damaged file.
            raise ExportError(
                f"The export does not run, so nothing was written. Try another format. {error}"
            ) from error

    def _finish(self, path: Path) -> Draft:
        kind = self.request.kind
        if kind in _RUNTIMES:
            actor = runtime.load(path)
            assert isinstance(actor, ExportedActor)
            return Draft(actor, _RUNTIMES[kind], size_of(path))
        model = path.read_bytes()
        draft = Draft(_quiet(TFLiteActor(model, "The export")), "LiteRT", len(model))
        if kind == PLAIN_C:
            return self._in_plain_c(path, model, draft.actor)
        if kind in (HEADER, PORTABLE):
            draft = self._on_microcontroller(draft, model)
        if kind == HEADER:
            facts = path.stem, model, draft.actor.description, self._recording(draft.actor)
            path.write_text(header_text(*facts, runs=draft.warning is None, arena_size=draft.arena_size), "ascii")
        return draft

    def _in_plain_c(self, path: Path, model: bytes, interpreted: ExportedActor) -> Draft:
        try:
            files = plain_files(path, model, interpreted.description, self._recording(interpreted))
        except NoCode as error:
            raise ExportError(
                f"Plain C has no code for {ops_in_layers(error.args, self.policy)}, so nothing was written. Change "
                "that part of the network, or export a .h or .tflite file, which an interpreter runs."
            ) from None
        path.write_text(files.source, "utf-8")
        path.with_suffix(HEADER).write_text(files.header, "utf-8")
        if plain_c.compiler() is None:
            return Draft(interpreted, "LiteRT only: there is no C compiler here to run the code", files.constant_bytes)
        return Draft(plain_c.CActor(path), "compiled C", files.constant_bytes)

    def _on_microcontroller(self, draft: Draft, model: bytes) -> Draft:
        """Returns the draft in that runtime if it works there, and otherwise as it is, with a warning."""
        if (mode := self.request.mode.name) in _NEEDS_LITERT:
            cause = f"it has no quantize={mode!r}. Use no quantize, 'int8' or 'full_int8'"
        elif missing := flatbuffer.origins(missing_ops(flatbuffer.unpacked(model))):
            cause = f"it lacks {ops_in_layers(missing, self.policy)}. Change that part of the network"
        elif not micro.is_installed():
            how = f"LiteRT, and only against the list of ops of {_MICRO}. The 'micro' extra would run it there"
            return draft._replace(checked_in=how)
        else:
            try:
                actor = _quiet(micro.MicroActor(model, draft.actor.description))
                if self.agrees(actor) or not self.agrees(draft.actor):  # The check refuses what is wrong in both.
                    return Draft(actor, _MICRO, draft.size, actor.arena_size)
                cause = "there it does not act like the agent. Use another mode of quantize"
            except micro.DoesNotRun as error:
                cause = f"it said: {error} Change the network"
        finding = f"{_MICRO} cannot run this model: {cause}, or export a .c file, which needs no interpreter."
        return draft._replace(warning=f"{self.request.target()} needs full LiteRT. {finding}")

    def _recording(self, actor: ExportedActor) -> Recording:
        space, outputs = actor.spaces.action, actor.run_policy(self.examples, False)
        return Recording(self.examples, [*space.from_tensors(outputs), *outputs[len(space.leaves) :]])


def _quiet(actor: _Actor) -> _Actor:
    """Some of the held-out steps may well be beyond the calibrated ones, and the check measures what that costs."""
    actor.saturation.warns = False
    return actor
