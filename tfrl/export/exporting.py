"""Writing an export, and letting it appear only after it has passed the check."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from tfrl import backend, runtime
from tfrl.errors import ExportError
from tfrl.export import check, worker
from tfrl.export.distilling import distil
from tfrl.export.header import header_text
from tfrl.export.report import ExportReport
from tfrl.export.request import HEADER, SAVED_MODEL, Request
from tfrl.export.steps import Subject, gather
from tfrl.files import drafting, size_of
from tfrl.policies import FlatPolicy, Policy, ValuePolicy
from tfrl.runtime.description import DESCRIBE, GREEDY
from tfrl.runtime.litert import TFLiteActor


class _FailedCheck(ExportError):
    pass


def export(subject: Subject, request: Request) -> ExportReport:
    if not all(np.isfinite(weight).all() for weight in subject.policy.get_weights()):
        raise ExportError("The policy's weights hold NaN or infinity: training diverged. Export an earlier checkpoint.")
    job = _Job(subject, request)
    policy = subject.policy
    if request.mode.eight_bits and isinstance(policy, ValuePolicy):
        with contextlib.suppress(_FailedCheck):
            return job.attempt(policy, request.min_agreement(is_last_try=False))
        policy = distil(policy, job.calibration)
    try:
        return job.attempt(policy, request.min_agreement(is_last_try=True))
    except _FailedCheck as error:
        raise ExportError(*error.args) from None


class _Job:
    def __init__(self, subject: Subject, request: Request) -> None:
        self._agent, self._policy, self._request = subject.actor, subject.policy, request
        self.calibration, self._steps = gather(subject, request)
        ties = backend.eager(lambda *inputs: [FlatPolicy(subject.policy).ties(*inputs, margin=request.mode.tie_margin)])
        with backend.without_gradients():
            (self._ties,) = ties(*self._steps.observations, *self._steps.states(subject.actor))
        env = request.validation_env
        self._returns = None if env is None else check.Returns(subject.actor, env, request.validation_episodes)

    def attempt(self, policy: Policy, min_agreement: float) -> ExportReport:
        """Writes a policy that stands for the agent's."""
        request, target = self._request, self._request.target()
        with drafting(target) as draft:
            worker.write(policy, draft, request.kind, request.mode.name, self.calibration)
            exported = _open(draft, request.kind)
            agreement, max_error = self._agreement(exported, min_agreement)
            report = ExportReport(
                target,
                request.mode.name,
                size_of(draft),
                check.latency(exported, self._steps),
                len(self._steps.ends),
                agreement,
                max_error,
                policy is not self._policy,
                *self._kept_returns(exported),
            )
            if request.kind == HEADER:
                draft.write_text(header_text(target.stem, draft.read_bytes(), exported.description), "ascii")
            return dataclasses.replace(report, path=request.publish(draft))

    def _agreement(self, exported: Any, min_agreement: float) -> check.Agreement:
        request, found = self._request, {}
        for signature in exported.description.signatures:
            if signature == DESCRIBE:
                continue
            found[signature] = share, _ = check.agreement(
                exported, self._agent, self._steps, signature, request.mode.tolerance, self._ties
            )
            if share < min_agreement:
                raise self._failure(
                    f"The export's {signature} signature acts like the agent on only {share:.1%} of "
                    f"{len(self._steps.ends):,} steps, and min_agreement is {min_agreement:g}",
                    by_agreement=True,
                )
        return found[GREEDY]

    def _kept_returns(self, exported: runtime.Actor) -> tuple[float, ...]:
        if (returns := self._returns) is None:
            return ()
        if (found := returns.of(exported)) < returns.least:
            raise self._failure(
                f"The export's return is {found:.5g}, where the agent's is {returns.agent:.5g} and a random policy's "
                f"{returns.random:.5g}",
                by_agreement=False,
            )
        return found, returns.agent, returns.random

    def _failure(self, finding: str, *, by_agreement: bool) -> _FailedCheck:
        mode = self._request.mode
        if mode.name is None:
            return _FailedCheck(
                f"{finding}, so nothing was written. Look in the network for a layer that is random at inference, or "
                "that computes something else when it is traced."
            )
        remedies = {
            "more and more varied calibration episodes": mode.eight_bits,
            "a validation_env, so that the return decides": by_agreement and mode.eight_bits and not self._returns,
            "a lower min_agreement": by_agreement and self._returns is not None,
            "training with normalize_observations=True": self._policy.normalizer is None,
            mode.fallback: True,
        }
        advice = "; or ".join(remedy for remedy, applies in remedies.items() if applies)
        return _FailedCheck(f"{finding}, so nothing was written. Try {advice}.")


def _open(draft: Path, kind: str) -> Any:
    return runtime.load(draft) if kind == SAVED_MODEL else TFLiteActor(draft.read_bytes(), "The export")
