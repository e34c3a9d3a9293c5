"""Decoding a dataset's videos and pictures into resized RGB frames."""

import io
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from tfrl.core import missing_extra


def read_video(path: Path, frames: np.ndarray, out: np.ndarray, rows: np.ndarray) -> None:
    """Puts the frames with these numbers into those rows of `out`, at its size. Only one frame is held at a time."""
    try:
        import imageio_ffmpeg
    except ImportError:
        raise missing_extra("Reading a camera's video", "lerobot") from None
    height, width = out.shape[1:3]
    # With the format named, a file that is really a playlist cannot make ffmpeg open anything else.
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-nostdin", "-v", "error", "-xerror", "-f", "mov", "-i", f"file:{path}"]
    command += ["-vf", f"scale={width}:{height}:flags=area+accurate_rnd+full_chroma_int", "-fps_mode", "passthrough"]
    command += ["-frames:v", str(frames.max() + 1), "-pix_fmt", "rgb24", "-f", "rawvideo", "-"]
    with tempfile.TemporaryFile() as errors, subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors) as ffmpeg:
        assert ffmpeg.stdout is not None
        read, frame = 0, b""
        for place in np.argsort(frames):
            while read <= frames[place]:
                if len(frame := ffmpeg.stdout.read(height * width * 3)) < height * width * 3:
                    errors.seek(0)
                    said = errors.read().decode(errors="replace").strip().splitlines()[-1:]
                    raise ValueError(". ".join([f"{path} has {read:,} frames of {frames.max() + 1:,}", *said]))
                read += 1
            out[rows[place]] = np.frombuffer(frame, "uint8").reshape(height, width, 3)


def read_pictures(pictures: Iterable[bytes | Path], out: np.ndarray) -> None:
    """Fills the rows of `out` from PNG or JPEG files, or from their contents."""
    from PIL import Image

    for row, picture in zip(out, pictures, strict=True):
        with Image.open(
            io.BytesIO(picture) if isinstance(picture, bytes) else picture, formats=("PNG", "JPEG")
        ) as image:
            row[...] = image.convert("RGB").resize((row.shape[1], row.shape[0]), Image.Resampling.BOX)
