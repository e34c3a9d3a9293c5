"""The work of `Agent.export`: checking its arguments, and writing a policy in the format that they ask for."""

import contextlib
import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tfrl.core import ExportError, InputError, real_number, whole_number
from tfrl.envs.factory import EnvSource
from tfrl.envs.scores import as_keys
from tfrl.episodes.episodes import EpisodeSource
from tfrl.export.check import Check, Mismatch, Returns
from tfrl.export.distillation import distil
from tfrl.export.formats import format_for
from tfrl.export.modes import VALIDATION_EPISODES, mode_named
from tfrl.export.report import ExportReport
from tfrl.export.steps import Source, gather
from tfrl.policies import Policy, ValuePolicy

_MIN_AGREEMENT_WITH_RETURN = 0.8
"""A steep policy, as TD3 learns, moves its switching points in 8 bits at no cost."""


class Exporter:
    """Takes the arguments that `Agent.export` documents, and refuses bad ones before any work starts."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        format: str | None = None,
        *,
        quantize: str | None = None,
        calibration: EpisodeSource | None = None,
        min_agreement: float | None = None,
        validation_env: EnvSource | None = None,
        validation_episodes: int = VALIDATION_EPISODES,
        info_keys: str | Sequence[str] = (),
        portable: bool = False,
        trainable: bool = False,
    ) -> None:
        self._mode = mode_named(quantize)
        self.format = format_for(Path(path).expanduser(), format, quantize, portable=portable, trainable=trainable)
        self.calibration, self.validation_env = calibration, validation_env
        self._episodes = whole_number("validation_episodes", validation_episodes)
        self._min_agreement = None if min_agreement is None else real_number("min_agreement", min_agreement, 1)
        self._info_keys = as_keys(info_keys)
        if self._info_keys and validation_env is None:
            raise InputError("info_keys are read from the episodes on a validation_env. Give one too.")
        if quantize in self.format.CALIBRATED_MODES and calibration is None and validation_env is None:
            raise InputError(
                f"quantize={quantize!r} must see the policy at work. Give calibration, which is episodes from "
                "tfrl.record, or a validation_env to record them on."
            )

    def run(self, source: Source) -> ExportReport:
        """Writes and checks the export. If action values do not survive 8 bits, a classifier takes their place."""
        policy, mode, env = source.policy, self._mode, self.validation_env
        if not all(np.isfinite(weight).all() for weight in policy.get_weights()):
            raise ExportError(
                "The policy's weights hold NaN or infinity: training diverged. Export an earlier checkpoint."
            )
        data = gather(source, mode, self.calibration, env)
        returns = None if env is None else Returns(source.agent, env, self._episodes, self._info_keys)
        check = Check(source, mode, data, returns, self._min_agreement)
        if mode.eight_bits and isinstance(policy, ValuePolicy):
            with contextlib.suppress(Mismatch):
                return self.format.export(source, check)
            source = source._replace(policy=distil(policy, data.calibration))
        if mode.eight_bits and returns and self._min_agreement is None:  # Nothing else is left to try.
            check.min_agreement = _MIN_AGREEMENT_WITH_RETURN
        try:
            return dataclasses.replace(self.format.export(source, check), distilled=source.policy is not policy)
        except Mismatch as mismatch:
            raise ExportError(
                f"{mismatch}. {self.format.path} was not written. {self._advice(mismatch, policy)}"
            ) from None

    def _advice(self, mismatch: Mismatch, policy: Policy) -> str:
        mode, has_env, other_format = self._mode, self.validation_env is not None, self.format.ALTERNATIVE
        if mode.name is None:
            return (
                "Look in the network for a layer that is random at inference, or that computes something else when "
                "it is traced." + (f" Or export {other_format}." if other_format else "")
            )
        fallback = self.format.FALLBACKS.get(mode.name)
        learns_from_steps = mode.name in self.format.CALIBRATED_MODES or isinstance(policy, ValuePolicy)
        remedies = {
            "more and more varied calibration episodes": mode.eight_bits and learns_from_steps,
            "a validation_env, so that the return decides": not has_env,
            "a lower min_agreement": has_env and not mismatch.of_return,
            "training with normalize_observations=True": policy.normalizer is None,
            f"quantize={fallback!r}" if fallback else "no quantize": True,
            other_format: bool(other_format),
            "a lower min_agreement (tfrl export --min-agreement), if the task can bear such errors": not has_env,
        }
        return f"Try {'; or '.join(remedy for remedy, applies in remedies.items() if applies)}."
