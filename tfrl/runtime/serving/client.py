"""An actor whose policy runs on a server. Its memory and its noise stay here."""

import copy
import os
import re
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from tfrl.core import InputError, Nest, ServingError, Spaces, missing_extra
from tfrl.runtime.actor import Decision
from tfrl.runtime.description import DESCRIBE
from tfrl.runtime.exported import ExportedActor
from tfrl.runtime.serving.endpoint import UNNAMED, Arrays, Endpoint, Expired, NotFound, Refused, Transport, Unavailable

_PAUSES = 0.02, 0.1, 0.5
"""Seconds before each further attempt."""
_SECONDS_ON_A_VERSION = 1.0
"""How long `decide` goes on with a version before it asks for the newest."""
_Result = TypeVar("_Result")


class ServingActor(ExportedActor):
    """An actor for a model on TF Serving. It stays on one version of the model from one `reset` to the next.

    Attributes:
        version: That version.
    """

    KIND = "a served model"
    HANDLES = "_transports", "_newest", "_moving"

    def __init__(self, url: str, seed: int | None, timeout: float) -> None:
        self._endpoint = Endpoint.parse(url)
        self._timeout, self._most_rows = timeout, sys.maxsize
        self.connect()
        self.version, signatures = self._send(self._transport.resolve, self._endpoint)
        super().__init__(self.ask_description(signatures, url), seed)

    @property
    def model_version(self) -> int:  # type: ignore[override]
        return self.version

    def connect(self) -> None:
        self._transports: dict[int, Transport] = {}
        self._newest: tuple[float, ServingActor | None] = 0.0, None
        self._moving = threading.Lock()

    def newest(self) -> "ServingActor":
        """Moves a copy, since other threads are within their calls. One thread asks, and the others do not wait."""
        due, actor = self._newest
        if actor is None or (time.monotonic() >= due and not self._moving.locked()):
            with self._moving:
                actor = copy.copy(self._newest[1] or self)
                actor._transports = self._transports
                actor.begin_episodes()
                self._newest = time.monotonic() + _SECONDS_ON_A_VERSION, actor
        return actor

    def decide(self, observation: Nest, session: str | int | None = None) -> Decision:
        """Tries once more where the server has just replaced the version, since nothing has been logged by then."""
        try:
            return super().decide(observation, session)
        except ServingError as error:
            if not isinstance(error.__context__, NotFound):
                raise
            self._newest = 0.0, None
            return super().decide(observation, session)

    @property
    def _transport(self) -> Transport:
        """This process's connection. A forked child that kept its parent's would read the other's answers."""
        if (process := os.getpid()) not in self._transports:
            self._transports[process] = _connect(self._endpoint)
        return self._transports[process]

    def begin_episodes(self) -> None:
        before = self.version
        self.version, signatures = self._send(self._transport.resolve, self._endpoint)
        if self.version == before:
            return
        try:
            description = self.ask_description(signatures, self._pinned.url)
            if _meaning(description.spaces) != _meaning(self.spaces):
                raise InputError(
                    f"{self._pinned.url} is for {description.spaces}, but version {before} was for {self.spaces}. "
                    "Serve a policy for another env, or with other words for its actions, under another name."
                )
        except BaseException:
            self.version = before
            raise
        self.adopt(description)

    @property
    def _pinned(self) -> Endpoint:
        return self._endpoint._replace(version=self.version, label=None)

    def call_signature(self, signature: str, inputs: Arrays) -> Arrays:
        outputs = self._send(self._predict, self._pinned, signature, inputs)
        if UNNAMED in outputs:
            (name,) = ["description"] if signature == DESCRIBE else self.outputs[signature]
            return {name: outputs[UNNAMED]}
        return outputs

    def _predict(self, model: Endpoint, signature: str, inputs: Arrays, timeout: float) -> Arrays:
        """Sends a batch in parts, once a server with --enable_batching has refused one and named its limit."""
        deadline, most, answers = time.monotonic() + timeout, self._most_rows, []
        count = len(next(iter(inputs.values())))
        for start in range(0, max(count, 1), most):
            part = {name: rows[start : start + most] for name, rows in inputs.items()}
            try:
                answers.append(self._transport.predict(model, signature, part, _left(deadline)))
            except Refused as error:
                limit = re.search(r"larger than maximum (?:input )?batch size (\d+)", str(error))
                if not (limit and 0 < int(limit[1]) < min(count, most)):
                    raise
                self._most_rows = int(limit[1])
                return self._predict(model, signature, inputs, _left(deadline))
        return {name: np.concatenate([each[name] for each in answers]) for name in answers[0]}

    def _send(self, request: Callable[..., _Result], model: Endpoint, *arguments: Any) -> _Result:
        """Makes a request, with retries. Those are safe, since the state and the noise travel with each one."""
        deadline, pauses = time.monotonic() + self._timeout, iter(_PAUSES)
        while True:
            try:
                return request(model, *arguments, _left(deadline))
            except Unavailable as error:
                pause = next(pauses, self._timeout)
                if time.monotonic() + pause >= deadline:
                    raise ServingError(
                        f"{model.url} is unavailable: {error}. Check that the server runs, and that the port is the "
                        "right one: by default 8501 for http and 8500 for grpc."
                    ) from None
                time.sleep(pause)
            except TimeoutError:
                raise ServingError(
                    f"{model.url} did not answer within {self._timeout:g} s. If it is only slow, raise timeout."
                ) from None
            except Expired as error:
                raise ServingError(
                    f"{model.url} took longer than the server allows, which by default is 30 s whatever timeout is "
                    "here. Send smaller batches, or start the server with a higher --rest_api_timeout_in_ms. A proxy "
                    f"before it has a limit of its own. The server said: {error}"
                ) from None
            except NotFound as error:
                advice = "Check the model's name, and that the server has loaded it."
                if model.label is not None:
                    advice += " A label does not keep its version loaded: model_version_policy must include it."
                if model != self._endpoint:
                    advice = (
                        "That version was unloaded while this actor was on it. reset() moves to the newest. To let "
                        "episodes finish, keep older ones: model_version_policy { latest { num_versions: 3 } }."
                    )
                raise ServingError(f"{model.url} was not found. The server said: {error}. {advice}") from None
            except Refused as error:
                raise ServingError(f"{model.url} refused the request. The server said: {error}") from None


def _left(deadline: float) -> float:
    return max(deadline - time.monotonic(), 1e-3)


def _meaning(spaces: Spaces) -> Any:
    """Returns what two versions must share for one client to use both."""
    return spaces if spaces.candidates is None else spaces.for_count(1), spaces.action_words


def _connect(endpoint: Endpoint) -> Transport:
    if endpoint.protocol == "http":
        try:
            from tfrl.runtime.serving.rest import RestTransport
        except ImportError as error:
            raise InputError("An http URL needs urllib3. Run: pip install urllib3") from error
        return RestTransport()
    try:
        from tfrl.runtime.serving.rpc import GrpcTransport
    except ImportError as error:
        raise missing_extra("A grpc URL", "serving") from error
    return GrpcTransport(endpoint)
