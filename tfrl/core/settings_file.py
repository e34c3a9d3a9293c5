"""Writing a `settings.toml`, which a run and a search both leave for `tfrl train --config`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tfrl
from tfrl.core.files import staged
from tfrl.core.migrations import AGENT_VERSION


def save(path: Path, keys: Mapping[str, Any], run: Mapping[str, Any]) -> None:
    import tomli_w

    with staged(path) as draft:
        about = {"format_version": AGENT_VERSION, "tfrl": tfrl.__version__, **run}
        spelled = {key: "none" if value is None else value for key, value in keys.items()}  # TOML has no null.
        draft.write_text(tomli_w.dumps({**spelled, "run": about}), "utf-8")
