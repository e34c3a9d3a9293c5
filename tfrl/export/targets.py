"""For each kind of export: from what the converter wrote to the user's files, and an actor that runs those."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from tfrl import runtime
from tfrl.core import ExportError, InputError
from tfrl.core.files import size_of
from tfrl.export import interfaces, runtimes
from tfrl.export.blame import ops_in_layers
from tfrl.export.c.header import header_text
from tfrl.export.c.interface import Recording
from tfrl.export.c.plain import NoCode, plain_files
from tfrl.export.request import HEADER, ONNX, PLAIN_C, SAVED_MODEL, Request
from tfrl.export.runtimes import MICRO
from tfrl.policies import Policy
from tfrl.runtime import micro, plain_c
from tfrl.runtime.description import GREEDY
from tfrl.runtime.exported import ExportedActor
from tfrl.runtime.litert import TFLiteActor

_RUNTIMES = {SAVED_MODEL: "TensorFlow", ONNX: "ONNX Runtime"}
_Actor = TypeVar("_Actor", bound=ExportedActor)


class Draft(NamedTuple):
    """An export under its temporary name."""

    actor: ExportedActor
    checked_in: str
    """Empty if the actor does not run the export itself, but only the graph that it was written from."""
    size: int
    arena_size: int | None = None
    obstacles: Mapping[str, str | None] = {}
    """For a `.tflite` file, why each runtime cannot run it, or None."""


class Finisher(NamedTuple):
    """Finishes what `worker.write` has left under the temporary name."""

    request: Request
    policy: Policy
    examples: list[np.ndarray]
    """A few rows of the policy's inputs, for a self-test."""
    alike: Callable[[ExportedActor, ExportedActor], bool]
    """Whether one runtime acts as another does with the same model."""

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
        finish = {PLAIN_C: self._in_plain_c, HEADER: self._in_header}.get(kind, self._in_litert)
        return finish(path, model := path.read_bytes(), _quiet(TFLiteActor(model, "The export")))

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
            return Draft(interpreted, "", files.constant_bytes)
        return Draft(plain_c.CActor(path), "compiled C", files.constant_bytes)

    def _in_header(self, path: Path, model: bytes, interpreted: ExportedActor) -> Draft:
        draft = self._on_microcontroller(model, interpreted)
        if obstacle := draft.obstacles[MICRO]:
            raise ExportError(
                f"This header would not run in {MICRO}: {obstacle}. Nothing was written. Export a .tflite file for "
                "full LiteRT, or a .c file, which needs no interpreter."
            )
        facts = path.stem, model, interpreted.description, self._recording(draft.actor)
        path.write_text(header_text(*facts, arena_size=draft.arena_size), "ascii")
        return draft._replace(obstacles={})

    def _in_litert(self, path: Path, model: bytes, interpreted: ExportedActor) -> Draft:
        if finding := interfaces.difference(model, interpreted.description, self.examples):
            raise InputError(finding)
        tried = self._on_microcontroller(model, interpreted)
        if (fault := tried.obstacles[MICRO]) and not runtimes.obstacles(model)[MICRO]:
            path.write_bytes(runtimes.with_micro_fault(model, fault))
        where = f"both of LiteRT's interfaces{f' and in {MICRO}' * bool(tried.arena_size)}"
        return tried._replace(actor=interpreted, checked_in=where, size=size_of(path))

    def _on_microcontroller(self, model: bytes, interpreted: ExportedActor) -> Draft:
        """Returns a draft that runs there if it can, and otherwise one whose obstacles say why not."""
        found = runtimes.obstacles(model, lambda origins: ops_in_layers(origins, self.policy))
        how = f"LiteRT, and only against the list of ops of {MICRO}. The 'micro' extra would run it there"
        if not found[MICRO] and micro.is_installed():
            try:
                actor = _quiet(micro.MicroActor(model, interpreted.description))
                if self.alike(actor, interpreted):
                    return Draft(actor, MICRO, len(model), actor.arena_size, found)
                found[MICRO] = "there it does not act like the agent"
            except micro.DoesNotRun as error:
                found[MICRO] = f"it failed there ({str(error).rstrip('.')})"
        return Draft(interpreted, how, len(model), None, found)

    def _recording(self, actor: ExportedActor) -> Recording:
        space, outputs = actor.spaces.action, actor.run_policy(self.examples, GREEDY)
        return Recording(self.examples, [*space.from_tensors(outputs), *outputs[len(space.leaves) :]])


def _quiet(actor: _Actor) -> _Actor:
    """Some of the held-out steps may well be beyond the calibrated ones, and the check measures what that costs."""
    actor.saturation.warns = False
    return actor
