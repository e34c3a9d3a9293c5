"""Writing an export, and letting it appear only after it has passed the check."""

import contextlib
import dataclasses
from typing import Any

import numpy as np

from tfrl import backend
from tfrl.core import ExportError, Space
from tfrl.core.files import drafting
from tfrl.export import check, targets, worker
from tfrl.export.distilling import distil
from tfrl.export.interfaces import ALIKE
from tfrl.export.learning import update_error
from tfrl.export.report import ExportReport
from tfrl.export.request import HEADER, PLAIN_C, Request
from tfrl.export.steps import Steps, Subject, examples, gather, own_steps
from tfrl.policies import FlatPolicy, Policy, ValuePolicy
from tfrl.runtime import Actor
from tfrl.runtime.description import DESCRIBE, GREEDY
from tfrl.runtime.exported import ExportedActor

_FEW_STEPS = 32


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
        self._inputs = [*self._steps.observations, *self._steps.states(subject.actor)]
        self._near_ties = self._ties(self._inputs, request.mode.tie_margin)
        self._returns = None
        if (env := request.validation_env) is not None:
            self._returns = check.Returns(subject.actor, env, request.validation_episodes, request.info_keys)
        # With no return to judge by, a quantised policy must keep all detail, on the agent's own steps too.
        self._finely = request.mode.name is not None and env is None
        self._greedy_ties = self._ties(self._inputs, 0) if self._finely else self._near_ties
        self._own_steps = None
        if self._finely and request.calibration is not None and (kept := own_steps(subject)):
            kept = kept._replace(ends=kept.ends | self._steps.ends.all())
            self._own_steps = kept, self._ties([*kept.observations, *kept.states(subject.actor)], 0)

    def _ties(self, inputs: list[np.ndarray], margin: float) -> np.ndarray:
        with backend.without_gradients():
            return backend.eager(lambda *inputs: [FlatPolicy(self._policy).ties(*inputs, margin=margin)])(*inputs)[0]

    def attempt(self, policy: Policy, min_agreement: float) -> ExportReport:
        """Writes a policy that stands for the agent's."""
        request, target = self._request, self._request.target()
        with drafting(target) as path:
            worker.write(self._learning or policy, path, request.kind, request.mode.name, self.calibration)
            draft = targets.Finisher(request, policy, examples(self._inputs, self._near_ties), self._alike).finish(path)
            greedy = self._checked(draft.actor, GREEDY, self._steps, self._greedy_ties, min_agreement)
            if self._own_steps:
                self._checked(draft.actor, GREEDY, *self._own_steps, min_agreement)
            for signature in (name for name in draft.actor.description.signatures if name not in (GREEDY, DESCRIBE)):
                self._checked(draft.actor, signature, self._steps, self._near_ties, min_agreement)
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
                runtimes=dict(draft.obstacles),
            )
            if not draft.checked_in:
                report = ExportReport(target, report.quantize, report.size, distilled=report.distilled)
            return dataclasses.replace(report, path=request.publish(path))

    def _checked(
        self, exported: ExportedActor, signature: str, steps: Steps, ties: np.ndarray, least: float
    ) -> check.Agreement:
        finely = self._finely and signature == GREEDY
        tolerance = self._request.mode.tolerance
        found = check.agreement(exported, self._agent, steps, signature, tolerance, ties, finely=finely)
        if found.share < (least if steps is self._steps else _among_few(least)):
            share = f"{found.share:.1%} of {len(steps.ends):,} steps{' from its training' * (steps is not self._steps)}"
        elif found.worst_share < _among_few(least):
            share = f"about {found.worst_share:.0%} of the steps that need a fine action or a rare choice"
        else:
            return found
        raise self._failure(
            f"The export's {signature} signature acts like the agent on only {share}, and min_agreement is {least:g}",
            by_agreement=True,
        )

    def _alike(self, found: ExportedActor, wanted: ExportedActor) -> bool:
        steps, ties = self._steps.first(_FEW_STEPS), self._near_ties[:_FEW_STEPS]
        return check.agreement(found, wanted, steps, GREEDY, self._request.mode.tolerance, ties).share >= ALIKE

    def _kept_returns(self, exported: Actor) -> dict[str, Any]:
        """Returns those fields of the report."""
        if (returns := self._returns) is None:
            return {}
        scores = {"export": returns.of(exported), "agent": returns.agent, "random": returns.random}
        found, agent, random = (each["episode_return"] for each in scores.values())
        if not returns.are_kept(scores["export"]):
            raise self._failure(
                f"The export's return is {found:.5g}, where the agent's is {agent:.5g} and a random policy's "
                f"{random:.5g}",
                by_agreement=False,
            )
        info = {key: {who: each[key] for who, each in scores.items()} for key in self._request.info_keys}
        return {"episode_return": found, "agent_return": agent, "random_return": random, "info": info}

    def _failure(self, finding: str, *, by_agreement: bool) -> _FailedCheck:
        mode, is_header = self._request.mode, self._request.kind == HEADER
        if mode.name is None:
            return _FailedCheck(
                f"{finding}, so nothing was written. Look in the network for a layer that is random at inference, or "
                "that computes something else when it is traced." + " Or export a .tflite or .c file." * is_header
            )
        remedies = {
            "more and more varied calibration episodes": mode.eight_bits,
            "a validation_env, so that the return decides": by_agreement and not self._returns,
            "a lower min_agreement": by_agreement and self._returns is not None,
            "training with normalize_observations=True": self._policy.normalizer is None,
            "no quantize" if self._request.kind in (PLAIN_C, HEADER) else mode.fallback: True,
            "a .tflite or .c file": is_header,
        }
        advice = "; or ".join(remedy for remedy, applies in remedies.items() if applies)
        return _FailedCheck(f"{finding}, so nothing was written. Try {advice}.")


def _among_few(min_agreement: float) -> float:
    """Allows twice the misses, since a share of few steps is less sure."""
    return 2 * min_agreement - 1


def _by_tensor(space: Space, values: np.ndarray) -> dict[str, list[float]]:
    parts = np.split(values, np.cumsum([leaf.size for leaf in space.leaves]))
    return {name: part.tolist() for name, part in zip(space.tensor_names, parts, strict=False)}
