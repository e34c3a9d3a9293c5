"""Filming an env."""

import contextlib
from collections.abc import Callable, Generator, Iterator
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

    def shots(env: Any, draft: Path) -> Generator[None, None, None]:
        """Adds what the env draws to the film at each `next`."""
        fps, suffix = env.metadata.get("render_fps") or 30, path.suffix.lower()
        if isinstance(env, gym.Env) and (preprocessing := preprocessing_of(env)):
            fps = 60 / preprocessing["atari"]["frame_skip"]
        options = {"fps": min(fps, _FASTEST_GIF) if suffix == ".gif" else fps, **_ENCODINGS[suffix]}
        first = frame = _frame_of(env)
        writer = imageio_ffmpeg.write_frames(draft.resolve(), first.shape[1::-1], ffmpeg_log_level="error", **options)
        with contextlib.closing(writer):
            next(writer)
            while True:
                yield writer.send(frame)
                frame = _frame_of(env, first.shape)

    def wrap(env: Any) -> Any:
        if not isinstance(env, gym.Env | Team):
            raise InputError("A video shows one env, not a vector env. Give an id or a single env.")
        shoot = stack.enter_context(contextlib.closing(shots(env, draft))).__next__
        return as_team(env, watch=shoot) if isinstance(env, Team) else _Camera(env, shoot)

    with staged(path) as draft, contextlib.ExitStack() as stack:
        yield wrap


def _frame_of(env: Any, shape: tuple[int, ...] | None = None) -> np.ndarray:
    frame = np.asarray(env.render())
    if frame.shape[2:] != (3,) or shape not in (None, frame.shape):
        raise InputError(f"The env drew a frame of shape {frame.shape}. A video needs RGB frames of one size.")
    return np.ascontiguousarray(frame, "uint8")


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
