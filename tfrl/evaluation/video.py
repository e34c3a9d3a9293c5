"""Filming an env."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from tfrl.core import InputError, missing_extra
from tfrl.core.files import staged
from tfrl.envs.atari import preprocessing_of
from tfrl.envs.teams import Team, as_team

# A palette for each frame, as one for the whole film would hold every frame in memory. Frames are then stored whole:
# FFmpeg finds what has changed by the pixels' places in the palette, not by their colours.
_GIF = ["-vf", "split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1", "-gifflags", "0"]
_ENCODINGS: dict[str, dict[str, Any]] = {
    ".gif": {"codec": "gif", "pix_fmt_out": "pal8", "macro_block_size": 1, "output_params": _GIF},
    ".mp4": {"codec": "libx264", "macro_block_size": 2},
}
_FASTEST_GIF = 50
"""Frames a second. Browsers play a faster GIF at ten."""


def check_path(path: Path) -> None:
    if path.suffix.lower() not in _ENCODINGS or path.is_dir():
        raise InputError(f"video is {path}, but must be a file that ends in .gif or .mp4.")


@contextlib.contextmanager
def filming(path: Path) -> Iterator[Callable[[Any], Any]]:
    """Yields a function that wraps an env, whose frames become `path` if the block ends well."""
    check_path(path)
    try:
        import imageio_ffmpeg
    except ImportError:
        raise missing_extra("Writing a video", "render") from None

    with staged(path) as draft, contextlib.ExitStack() as stack:

        def wrap(env: Any) -> Any:
            if not isinstance(env, gym.Env | Team):
                raise InputError("A video shows one env, not a vector env. Give an id or a single env.")
            fps = env.metadata.get("render_fps") or 30
            if isinstance(env, gym.Env) and (preprocessing := preprocessing_of(env)):
                fps = 60 / preprocessing["atari"]["frame_skip"]
            if path.suffix.lower() == ".gif":
                fps = min(fps, _FASTEST_GIF)

            def open_film(height: int, width: int) -> Any:
                options = {"fps": fps, "ffmpeg_log_level": "error", **_ENCODINGS[path.suffix.lower()]}
                writer = imageio_ffmpeg.write_frames(draft.resolve(), (width, height), **options)
                next(stack.enter_context(contextlib.closing(writer)))
                return writer

            shoot = _Film(env, open_film).shoot
            return as_team(env, watch=shoot) if isinstance(env, Team) else _Camera(env, shoot)

        yield wrap


class _Camera(gym.Wrapper):
    def __init__(self, env: gym.Env, shoot: Callable[[], None]) -> None:
        super().__init__(env)
        self._shoot = shoot

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        result = self.env.reset(seed=seed, options=options)
        self._shoot()
        return result

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        result = self.env.step(action)
        self._shoot()
        return result


class _Film:
    def __init__(self, env: Any, open_film: Callable[[int, int], Any]) -> None:
        self._env, self._open_film = env, open_film
        self._film: Any = None
        self._shape: tuple[int, ...] = ()

    def shoot(self) -> None:
        frame = np.asarray(self._env.render())
        if frame.shape[2:] != (3,) or (self._film and frame.shape != self._shape):
            raise InputError(f"The env drew a frame of shape {frame.shape}. A video needs RGB frames of one size.")
        if not self._film:
            self._film, self._shape = self._open_film(*frame.shape[:2]), frame.shape
        self._film.send(np.ascontiguousarray(frame, "uint8"))
