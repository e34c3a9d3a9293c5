"""The options of a training env, which an agent's spaces carry into its exports and its recordings.

Those files are passed around. So they keep no text of the user's, which may be a secret or a path. Of what they name,
only Gymnasium's own wrappers are run.
"""

import json
import math
import shlex
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import gymnasium as gym

from tfrl.cli.literals import GYMNASIUM_WRAPPERS, Wrapper, bare_id, parse_wrapper
from tfrl.core import InputError
from tfrl.envs.wrappers import is_observer

_FLAGS = "mask_actions", "identity"
_WAY_OUT = "To go without, give --forget-env-options."


def to_store(env: str, kwargs: Mapping[str, Any], options: Any) -> dict[str, Any]:
    """Returns what is to be remembered of a command's options. It is empty if the id says it all."""
    kwargs = {name: value for name, value in kwargs.items() if name != "render_mode"}
    calls = [call for call in map(parse_wrapper, options.wrapper) if not _only_watches(call)]
    found = {
        "env_kwargs": {name: value for name, value in kwargs.items() if _is_plain(value)},
        "text_kwargs": [name for name, value in kwargs.items() if not _is_plain(value)],
        "wrapper": list(map(_spelled, calls)),
        **{name: getattr(options, name) for name in (*_FLAGS, "agents")},
    }
    found = {name: value for name, value in found.items() if value}
    return found and {"env": bare_id(env), **found}


def lacking(earlier: Any, env: str, kwargs: Collection[str], options: Any) -> dict[str, Any]:
    """Returns the options that a command lacks, or refuses it. Arguments and agents hold only for the same id."""
    try:
        earlier = json.loads(earlier) if isinstance(earlier, str) else earlier
        found: dict[str, Any] = {name: True for name in _FLAGS if earlier.get(name) and not getattr(options, name)}
        if (joined := _joined(earlier.get("wrapper", []), options.wrapper)) != options.wrapper:
            found["wrapper"] = joined
        if earlier["env"] != bare_id(env):
            return found
        absent = {name: value for name, value in earlier.get("env_kwargs", {}).items() if name not in kwargs}
        asked = [name for name in earlier.get("text_kwargs", []) if name not in kwargs]
        asked += [name for name, value in absent.items() if not _is_plain(value)]
        agents = None if options.agents else earlier.get("agents")
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"The options of the training env cannot be read: {error}. {_WAY_OUT}") from error
    if asked:
        raise InputError(
            f"The training env was made with {', '.join(asked)}, whose text is not stored. Give "
            f"--env-kwargs {shlex.quote(json.dumps(dict.fromkeys(asked, '...')))}. {_WAY_OUT}"
        )
    return found | {name: value for name, value in {"env_kwargs": absent, "agents": agents}.items() if value}


def as_flags(found: Mapping[str, Any]) -> str:
    """Spells what `lacking` returned as a command line has it."""
    words = [word for text in found.get("wrapper", ()) for word in ("--wrapper", text)]
    words += ["--env-kwargs", json.dumps(found["env_kwargs"])] if "env_kwargs" in found else []
    words += ["--agents", *map(str, found["agents"])] if "agents" in found else []
    return shlex.join(words + [f"--{name.replace('_', '-')}" for name in _FLAGS if name in found])


def _joined(earlier: Sequence[str], typed: list[str]) -> list[str]:
    """Returns the wrappers to use. One that is typed again takes the place of the earlier one of its name."""
    left, joined, lacks = list(typed), [], False
    for text in earlier:
        call = parse_wrapper(text)
        if again := next((each for each in left if parse_wrapper(each)[:2] == call[:2]), None):
            left.remove(again)
        elif not _is_gymnasiums(call) or _only_watches(call):
            raise InputError(
                f"The training env had the wrapper {text}, and a file never runs code of yours by itself. "
                f"Give --wrapper {shlex.quote(text)}. {_WAY_OUT}"
            )
        joined.append(again or text)
        lacks |= not again
    if lacks and not all(map(_only_watches, map(parse_wrapper, left))):
        raise InputError(
            f"The training env had the wrappers {', '.join(earlier)}. Give each of them too, in its place among the "
            f"new ones. {_WAY_OUT}"
        )
    return joined + left if lacks else typed


def _spelled(call: Wrapper) -> str:
    arguments = [*map(repr, call.arguments), *(f"{name}={value!r}" for name, value in call.keywords.items())]
    if _is_gymnasiums(call):
        return f"{call.name}({', '.join(arguments)})"
    return f"{call.module}:{call.name}({', '.join(arguments) if _is_plain([call.arguments, call.keywords]) else '...'})"


def _is_gymnasiums(call: Wrapper) -> bool:
    return call.module == GYMNASIUM_WRAPPERS and call.name in gym.wrappers.__all__


def _only_watches(call: Wrapper) -> bool:
    return _is_gymnasiums(call) and is_observer(call.name)


def _is_plain(value: Any) -> bool:
    """Whether a value holds nothing but finite numbers, flags and None."""
    if isinstance(value, dict | list | tuple):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return value is None or (isinstance(value, int | float) and abs(value) < math.inf)
