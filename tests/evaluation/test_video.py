import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image, ImageSequence

import tfrl
from tests.evaluation.test_recording import Parity
from tests.probes import Counter


class Fade(Counter):
    render_mode = "rgb_array"

    def render(self):
        return np.full((21, 30, 3), [50 * self.t, 0, 200], "uint8")


def frames_of(path):
    if path.suffix == ".gif":
        return [np.array(frame.convert("RGB")) for frame in ImageSequence.Iterator(Image.open(path))]
    _, *frames = imageio_ffmpeg.read_frames(path)
    return [np.frombuffer(frame, "uint8") for frame in frames]


@pytest.mark.parametrize("name", ["-a b;c.gif", "new/film.MP4"])
def test_every_frame_of_every_episode_is_filmed(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    env = Fade(3)
    assert tfrl.evaluate(Parity(), env, 2, video=name)["episode_return"] == 6
    colours = [frame.reshape(-1, 3).mean(axis=0) for frame in frames_of(tmp_path / name)]
    np.testing.assert_allclose(colours, [[red, 0, 200] for red in (0, 50, 100, 150)] * 2, atol=6)
    assert not env.closed


@pytest.mark.parametrize(
    ("env", "name", "message"),
    [(Fade, "film.avi", r"\.gif or \.mp4"), (Counter, "film.gif", 'render_mode="rgb_array"')],
)
def test_a_video_that_cannot_be_made_leaves_nothing(env, name, message, tmp_path):
    with pytest.raises(tfrl.InputError, match=message):
        tfrl.evaluate(Parity(), env, video=tmp_path / name)
    assert not list(tmp_path.iterdir())
