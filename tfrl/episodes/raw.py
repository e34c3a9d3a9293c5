"""A folder of headerless tensors, which the tools of device vendors read."""

import json
from pathlib import Path

import numpy as np

from tfrl.core import InputError
from tfrl.core.files import staged

FORMAT_VERSION = 1


def write(folder: Path, inputs: dict[str, np.ndarray], outputs: dict[str, np.ndarray]) -> None:
    """Writes `<tensor>/<step>.raw`, a list of each step's inputs, and the shapes and dtypes."""
    check_folder(folder)
    steps = range(len(next(iter(inputs.values()))))
    described = {
        role: {name: {"shape": [1, *rows.shape[1:]], "dtype": rows.dtype.name} for name, rows in tensors.items()}
        for role, tensors in {"inputs": inputs, "outputs": outputs}.items()
    }
    # What is staged beside this file moves in with it. Replacing the folder itself would strand a shell that is in it.
    with staged(folder / "tensors.json") as listing:
        draft = listing.parent
        for name, rows in (inputs | outputs).items():
            (draft / name).mkdir(parents=True)
            little_endian = rows.astype(rows.dtype.newbyteorder("<"), copy=False)
            for step in steps:
                (draft / _file(name, step)).write_bytes(little_endian[step : step + 1].tobytes())
        lines = (" ".join(f"{name}:={_file(name, step)}" for name in inputs) + "\n" for step in steps)
        (draft / "input_list.txt").write_text("".join(lines), encoding="utf-8")
        summary = {"format_version": FORMAT_VERSION, "steps": len(steps), **described}
        listing.write_text(json.dumps(summary, indent=2), encoding="utf-8")


def check_folder(folder: Path) -> None:
    if folder.is_file() or any(folder.glob("*")):
        raise InputError(f"{folder} already holds something. Give a new folder for the raw files.")


def _file(name: str, step: int) -> str:
    return f"{name}/{step:06}.raw"
