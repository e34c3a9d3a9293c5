"""The Keras half of an agent: its spaces, its settings and its count of steps."""

import copy
import inspect
import secrets
from typing import Any

import keras

from tfrl.envs.opening import EnvSource, open_envs
from tfrl.errors import InputError
from tfrl.spaces import Spaces
from tfrl.training.sample import ObservationSample
from tfrl.training.settings import Setting, Settings, declared_settings


class AgentModel(keras.Model):
    """A model whose keywords are its declared settings."""

    seed = Setting(None, "Seeds weights, exploration, shuffling and env resets. None draws one.", kind=int, minimum=0)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """Shows the settings in `help` and in notebooks."""
        super().__init_subclass__(**kwargs)
        parameters = [*inspect.signature(cls.__init__).parameters.values()][1:]
        named = {parameter.name: parameter for parameter in parameters if parameter.kind is not parameter.VAR_KEYWORD}
        for name, setting in declared_settings(cls).items():
            named.setdefault(name, inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=setting.default))
        cls.__signature__ = inspect.Signature([*named.values()])

    def __init__(self, env: EnvSource | Spaces, *, name: str | None = None, **settings: Any) -> None:
        super().__init__(name=name or type(self).__name__.lower(), autocast=False)
        _check_precision(self.dtype_policy)
        self._env_normalizes = False
        """Whether a wrapper, whose statistics no file holds, normalises the observations that the agent learns from."""
        if not isinstance(env, Spaces):
            with open_envs(env) as envs:
                self.spaces, self._env_normalizes = envs.spaces, envs.normalizes_observations
        else:
            self.spaces = copy.copy(env)
        self._settings = Settings(type(self), settings, atari=self.spaces.preprocessing is not None)
        self._draw_missing_seed()
        self._env_steps = 0
        self._observations = ObservationSample(self.spaces)

    @property
    def env_steps(self) -> int:
        """The env steps learned from in the agent's lifetime. A Python int, which callbacks do not rewind."""
        return self._env_steps

    def _take_spaces(self, equal: Spaces) -> None:
        """Lays the spaces out like equal ones, whose keys may be in another order."""
        self.spaces = self.spaces._laid_out_like(equal)
        self._observations = ObservationSample(self.spaces)

    def _set_env_steps(self, steps: int) -> None:
        self.__dict__["_env_steps"] = steps  # Past Keras's tracking of attributes, which is slow.
        self._follow_schedules()

    def _follow_schedules(self) -> None:
        """Passes on the settings that acting depends on, whenever they may have changed."""

    def _draw_missing_seed(self) -> None:
        self._seed_was_drawn = self.seed is None
        if self.seed is None:
            self._settings.update({"seed": secrets.randbits(31)})


def _check_precision(policy: keras.DTypePolicy) -> None:
    if policy.compute_dtype == "float16" or policy.variable_dtype == "bfloat16":
        raise InputError(
            f"Keras's dtype policy is {policy.name!r}, whose numbers are too short for values and their gradients. "
            "Use keras.config.set_dtype_policy with 'mixed_bfloat16' or 'float32'."
        )
