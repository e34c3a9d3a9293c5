"""Files of settings for `tfrl train`: the tuned one, a user's, and the one that a run saves. All are the same TOML."""

import re
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from tfrl.cli.literals import bare_id, number_of_kind
from tfrl.core import InputError, check_version, migrations, suggest, whole_number
from tfrl.core.migrations import AGENT_VERSION

TUNED = Path(__file__).with_name("tuned.toml")
RUN_KEYS = "steps", "epochs", "envs", "validation_episodes"
"""Options of the command that a file may give, besides the agent's settings."""
ENV_KWARGS = "env_kwargs"
"""The key of a table of arguments for the env."""
FAMILIES = "classic", "box2d", "mujoco", "atari"
_ENV_ID = re.compile(r".+-v\d+")


class Config:
    """A file of settings, where `[ppo]`, `[ppo.mujoco]` and `[ppo.Hopper-v5]` in turn override the keys at the top.

    Attributes:
        run: What the file says of the run that saved it, if one did.
        version: The version of its format.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._document = tomllib.loads(path.read_text("utf-8-sig", errors="replace").replace("\u00a0", " "))
        except (RecursionError, tomllib.TOMLDecodeError) as error:
            raise InputError(
                f"{path} is not TOML in UTF-8: {error}. Its lines look like gamma = 0.99, normalize_rewards = true "
                'or memory = "GRUCell(64)", with decimal points and straight quotes.'
            ) from error
        self.run = self._document.pop("run") if isinstance(self._document.get("run"), dict) else {}
        version = number_of_kind("format_version", self.run.get("format_version", AGENT_VERSION), int)
        self.version = whole_number(f"format_version in {path}", version)
        check_version(str(path), self.version, AGENT_VERSION)

    def choose(
        self,
        algorithms: Collection[str],
        algorithm: str,
        family: str | None,
        env: str,
        *,
        policy: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """Returns the keys that hold for a run. One that starts from a policy sees its input as that policy does."""
        sections = self._sections(algorithms, env)
        places = (), (algorithm,), (algorithm, family), (algorithm, bare_id(env))
        keys = merged(*(sections.get(place, {}) for place in places))
        saved_by, atari = str(self.run.get("algorithm")), family == "atari"
        return migrations.run_settings(
            keys, self.version, saved_by=saved_by, algorithm=algorithm, atari=atari, policy=policy
        )

    def check_keys(self, settings: Mapping[str, Collection[str]], algorithm: str, env: str) -> None:
        """Refuses a key that is unknown, in any section. `settings` has the names that each algorithm takes."""
        for place, keys in self._sections(settings, env).items():
            owner = place[0] if place else algorithm
            known = {*RUN_KEYS, ENV_KWARGS, *settings[owner]}
            for key in (key for key in keys if key not in known):
                tables = (settings, FAMILIES, ())[len(place)] if isinstance(keys[key], dict) else ()
                raise InputError(
                    f"{self._path} has the key {'.'.join([*place, key])}, which {owner} does not know. "
                    f"{suggest(key, known.union(tables))}"
                )

    def _sections(self, algorithms: Collection[str], env: str) -> dict[tuple[Any, ...], dict[str, Any]]:
        sections: dict[tuple[Any, ...], dict[str, Any]] = {}

        def add(place: tuple[str, ...], table: dict[str, Any]) -> None:
            keys = sections.setdefault(place, {})
            for key, value in table.items():
                is_table, word = isinstance(value, dict), key.lower()
                if is_table and len(place) < 2 and word in (FAMILIES if place else algorithms):
                    add((*place, word), value)
                elif is_table and len(place) == 1 and (_ENV_ID.fullmatch(key) or bare_id(key) == bare_id(env)):
                    add((*place, bare_id(key)), value)
                else:
                    keys[key.replace("-", "_")] = value

        add((), self._document)
        return sections


def merged(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Joins layers of keys, of which the later win. Two dicts, such as fields of `gaussian`, are joined too."""
    result: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            both = isinstance(value, dict) and isinstance(result.get(key), dict)
            result[key] = result[key] | value if both else value
    return result
