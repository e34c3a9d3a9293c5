"""Writing an export, and letting it appear only after it has passed the check."""

import contextlib
import dataclasses
import functools
import warnings
from typing import Any

import numpy as np

from tfrl import backend
from tfrl.errors import ExportError
from tfrl.export import check, targets, worker
from tfrl.export.distilling import distil
from tfrl.export.learning import update_error
from tfrl.export.report import ExportReport
from tfrl.export.request import PLAIN_C, Request
from tfrl.export.steps import Subject, examples, gather
from tfrl.files import drafting
from tfrl.policies import FlatPolicy, Policy, ValuePolicy
from tfrl.runtime import Actor
from tfrl.runtime.description import DESCRIBE, GREEDY
from tfrl.runtime.exported import ExportedActor
from tfrl.spaces import Space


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
        self._learning = subject.learning
        self.calibration, self._steps = gather(subject, request)
        inputs = [*self._steps.observations, *self._steps.states(subject.actor)]
        ties = backend.eager(lambda *inputs: [FlatPolicy(subject.policy).ties(*inputs, margin=request.mode.tie_margin)])
        with backend.without_gradients():
            (self._ties,) = ties(*inputs)
        self._examples = examples(inputs, self._ties)
        self._returns = None
        if (env := request.validation_env) is not None:
            self._returns = check.Returns(subject.actor, env, request.validation_episodes, request.info_keys)

    def attempt(self, policy: Policy, min_agreement: float) -> ExportReport:
        """Writes a policy that stands for the agent's."""
        request, target = self._request, self._request.target()

        @functools.cache
        def agreements(exported: ExportedActor) -> dict[str, check.Agreement]:
            return {
                name: check.agreement(exported, self._agent, self._steps, name, request.mode.tolerance, self._ties)
                for name in exported.description.signatures
                if name != DESCRIBE
            }

        def agrees(exported: ExportedActor) -> bool:
            return agreements(exported)[GREEDY].share >= min_agreement

        with drafting(target) as path:
            worker.write(self._learning or policy, path, request.kind, request.mode.name, self.calibration)
            draft = targets.Finisher(request, policy, self._examples, agrees).finish(path)
            for signature, (share, _) in agreements(draft.actor).items():
                if share < min_agreement:
                    raise self._failure(
                        f"The export's {signature} signature acts like the agent on only {share:.1%} of "
                        f"{len(self._steps.ends):,} steps, and min_agreement is {min_agreement:g}",
                        by_agreement=True,
                    )
            greedy = agreements(draft.actor)[GREEDY]
            report = ExportReport(
                target,
                request.mode.name,
                draft.size,
                check.latency(draft.actor, self._steps),
                len(self._steps.ends),
                greedy.share,
                greedy.max_error,
                policy is not self._policy,
                **self._kept_returns(draft.actor),
                checked_in=draft.checked_in,
                arena_size=draft.arena_size,
                errors=_by_tensor(self._agent.spaces.action, greedy.errors),
                update_error=self._learning and update_error(self._learning, path.read_bytes()),
            )
            if draft.warning:
                warnings.warn(draft.warning, stacklevel=1)
            return dataclasses.replace(report, path=request.publish(path))

    def _kept_returns(self, exported: Actor) -> dict[str, Any]:
        """Returns those fields of the report."""
        if (returns := self._returns) is None:
            return {}
        scores = {"export": returns.of(exported), "agent": returns.agent, "random": returns.random}
        found, agent, random = (each["episode_return"] for each in scores.values())
        if found < returns.least:
            raise self._failure(
                f"The export's return is {found:.5g}, where the agent's is {agent:.5g} and a random policy's "
                f"{random:.5g}",
                by_agreement=False,
            )
        info = {key: {who: each[key] for who, each in scores.items()} for key in self._request.info_keys}
        return {"episode_return": found, "agent_return": agent, "random_return": random, "info": info}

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
            "no quantize" if self._request.kind == PLAIN_C else mode.fallback: True,
        }
        advice = "; or ".join(remedy for remedy, applies in remedies.items() if applies)
        return _FailedCheck(f"{finding}, so nothing was written. Try {advice}.")


def _by_tensor(space: Space, values: np.ndarray) -> dict[str, list[float]]:
    parts = np.split(values, np.cumsum([leaf.size for leaf in space.leaves]))
    return {name: part.tolist() for name, part in zip(space.tensor_names, parts, strict=False)}
