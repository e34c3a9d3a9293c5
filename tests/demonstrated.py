"""Small tasks whose scripted demonstrations are not all alike, and a writer of LeRobot datasets."""

import io
import json
import subprocess

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import pandas as pd
from gymnasium import spaces
from PIL import Image

FPS = 10


class Obstacle(gym.Env):
    """A point must get from (0, −1) to (0, 1), and a disc with a radius of 0.3 is in the way."""

    observation_space, action_space = spaces.Box(-2, 2, (2,)), spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.steps = np.float32([self.np_random.normal(0, 0.01), -1]), 0
        return self.place, {}

    def step(self, action):
        self.place, self.steps = np.float32(self.place + 0.05 * np.clip(action, -1, 1)).clip(-2, 2), self.steps + 1
        crash, goal = bool(np.hypot(*self.place) < 0.3), bool(np.hypot(*(self.place - (0, 1))) < 0.12)
        return (
            self.place,
            10.0 * (goal - crash) - 0.02,
            crash or goal,
            self.steps == 120,
            {"crash": crash, "goal": goal},
        )


class Detour:
    """Heads for the disc with a shaky hand, and then passes it on one of these sides."""

    def __init__(self, sides=(-1, 1), seed=0):
        self.sides, self.random = sides, np.random.default_rng(seed)

    def reset(self):
        self.side = self.random.choice(self.sides)

    def act(self, place):
        waypoints = [(0, 0), (0.5, -0.28), (0.5, 0.3), (0.4, 0.6), (0, 1)]
        way = np.multiply(waypoints[np.searchsorted([-0.55, -0.3, 0.25, 0.4], place[1])], (self.side, 1)) - place
        return np.float32(way / np.hypot(*way) + self.random.normal(0, 0.1, 2)).clip(-1, 1)


class Pick(gym.Env):
    """A hand follows a target position, and must close on an object. With `camera`, only a picture shows the object."""

    SIDE = 32

    def __init__(self, camera=False):
        place, self.camera = spaces.Box(0, 1, (2,)), camera
        seen = {"pixels": spaces.Box(0, 255, (self.SIDE, self.SIDE, 3), "uint8")} if camera else {"object": place}
        self.observation_space = spaces.Dict(seen | {"agent_pos": place})
        self.action_space = spaces.Dict({"target": place, "grip": spaces.Discrete(2)})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.hand, self.object), self.steps = np.float32(self.np_random.uniform(0.1, 0.9, (2, 2))), 0
        return self._observe(), {}

    def step(self, action):
        self.hand, self.steps = self.hand + np.clip(action["target"] - self.hand, -0.05, 0.05), self.steps + 1
        success = bool(action["grip"] and np.hypot(*(self.hand - self.object)) < 0.1)
        return self._observe(), float(success), bool(action["grip"]), self.steps == 40, {}

    def _observe(self):
        if not self.camera:
            return {"agent_pos": self.hand, "object": self.object}
        grid = (np.stack(np.indices((self.SIDE, self.SIDE)), -1) + 0.5) / self.SIDE
        red, green = (np.exp(-np.square(grid - each).sum(-1) / 0.01) for each in (self.object, self.hand))
        return {"agent_pos": self.hand, "pixels": np.uint8(255 * np.stack([red, green, 0 * red], -1))}


class Picker:
    """Reads the object's place from the env itself."""

    def __init__(self, env):
        self.env = env

    def reset(self):
        pass

    def act(self, observation):
        way = self.env.object - self.env.hand
        distance = np.hypot(*way)
        return {"target": self.env.hand + way * min(1, 0.04 / max(distance, 1e-6)), "grip": int(distance < 0.01)}


def write_lerobot(folder, features, lengths, version="v3.0", video="libx264"):
    """Writes arrays with one row a step. Those of uint8 are cameras, and without `video` pictures in the rows.

    In version 3, every two episodes share their files.
    """
    is_old, starts = version.startswith("v2"), np.cumsum(lengths) - lengths
    name = "episode_{episode_index:06d}" if is_old else "file-{file_index:03d}"
    chunk = "chunk-{episode_chunk:03d}" if is_old else "chunk-{chunk_index:03d}"
    info = {"codebase_version": version, "fps": FPS, "total_episodes": len(lengths), "chunks_size": 3}
    info["data_path"] = f"data/{chunk}/{name}.parquet"
    info["video_path"] = (
        f"videos/{chunk}/{{video_key}}/{name}.mp4" if is_old else f"videos/{{video_key}}/{chunk}/{name}.mp4"
    )
    counts = np.concatenate(list(map(np.arange, lengths)))
    columns = features | {"episode_index": np.repeat(np.arange(len(lengths)), lengths), "frame_index": counts}
    columns["timestamp"] = np.float32(counts / FPS)
    cameras = [key for key, values in columns.items() if values.dtype == "uint8"]
    info["features"] = {
        key: {
            "dtype": ("video" if video else "image") if key in cameras else values.dtype.name,
            "shape": values.shape[1:] or [1],
            "names": [f"joint {letter}" for letter in "abcdef"[: values.shape[1]]] if values.ndim == 2 else None,
        }
        for key, values in columns.items()
    }
    listed, share = [], 1 if is_old else 2
    for first in range(0, len(lengths), share):
        episodes = range(first, min(first + share, len(lengths)))
        rows = slice(starts[first], starts[episodes[-1]] + lengths[episodes[-1]])
        place = {"chunk_index": 0, "file_index": first // share}

        def path(template, key="", first=first, place=place):
            file = folder / info[template].format(episode_index=first, episode_chunk=first // 3, video_key=key, **place)
            file.parent.mkdir(parents=True, exist_ok=True)
            return file

        table = {key: list(values[rows]) for key, values in columns.items() if key not in cameras}
        for key in cameras:
            if video:
                _write_video(path("video_path", key), columns[key][rows], video)
            else:
                table[key] = [{"bytes": _png(frame), "path": None} for frame in columns[key][rows]]
        pd.DataFrame(table).to_parquet(path("data_path"))
        for index in episodes:
            owners = ["data", *(f"videos/{key}" for key in cameras)] * (not is_old)
            where = {f"{owner}/{key}": value for owner in owners for key, value in place.items()}
            where |= {f"{owner}/from_timestamp": (starts[index] - starts[first]) / FPS for owner in owners[1:]}
            listed.append({"episode_index": index, "length": lengths[index]} | where)
    (folder / "meta/episodes/chunk-000").mkdir(parents=True)
    (folder / "meta/info.json").write_text(json.dumps(info))
    if is_old:
        pd.DataFrame(listed).to_json(folder / "meta/episodes.jsonl", orient="records", lines=True)
    else:
        pd.DataFrame(listed).to_parquet(folder / "meta/episodes/chunk-000/file-000.parquet")
    return folder


def _write_video(path, frames, codec):
    size = "{1}x{0}".format(*frames.shape[1:3])
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error", "-f", "rawvideo", "-pix_fmt", "rgb24", "-s", size]
    command += ["-r", str(FPS), "-i", "-", "-c:v", codec, "-crf", "10", "-g", "2", "-pix_fmt", "yuv420p"]
    subprocess.run([*command, *["-cpu-used", "8"] * ("aom" in codec), path], input=frames.tobytes(), check=True)


def _png(frame):
    Image.fromarray(frame).save(file := io.BytesIO(), "PNG")
    return file.getvalue()
