"""The Keras half of an agent: its spaces, its settings and its count of steps."""

import inspect
import secrets
from typing import Any

import keras

from tfrl.envs.opening import EnvSource, spaces_of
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
        self.spaces = spaces_of(env)
        self._settings = Settings(type(self), settings, atari=self.spaces.preprocessing is not None)
        self._draw_missing_seed()
        self._env_steps = 0
        self._observations = ObservationSample(self.spaces)

    @property
    def env_steps(self) -> int:
        """The env steps learned from in the agent's lifetime. A Python int, which callbacks do not rewind."""
        return self._env_steps

    def _set_env_steps(self, steps: int) -> None:
        self.__dict__["_env_steps"] = steps  # Past Keras's tracking of attributes, which is slow.
        self._follow_schedules()

    def _follow_schedules(self) -> None:
        """Passes on the settings that acting depends on, whenever they may have changed."""

    def _draw_missing_seed(self) -> None:
        self._seed_was_drawn = self.seed is None
        if self.seed is None:
            self._settings.update({"seed": secrets.randbits(31)})
