"""The settings of a run of `tfrl train`, from its file, its flags and `--set`."""

import argparse
import functools
import inspect
from pathlib import Path
from typing import Any

import tfrl
from tfrl.cli import config, demonstrations, literals
from tfrl.core import InputError, suggest, whole_number
from tfrl.episodes.loading import names_episodes

ALGORITHMS = {name.lower(): name for name in tfrl.ALGORITHMS}
DEFAULT_STEPS, OFFLINE_EPOCHS = 100_000, 50


class RunSettings:
    """What is typed overrides the file, which is the user's, that of the run that goes on, or the tuned one.

    All that can be checked without Keras is checked as this is made, so that a mistake is reported at once.

    Attributes:
        file: The file of settings.
        env_kwargs: Its arguments for the env, where the command line gives no others.
        lengths: The steps, epochs, envs and validation episodes that either gives.
        keys: After `make_agent`, all that the run's own file of settings must have.
    """

    def __init__(self, options: argparse.Namespace, family: str | None, earlier: Path | None) -> None:
        self._options, self._env_name = options, options.env or options.demonstrations or ""
        self.file = config.Config(options.config or earlier or config.TUNED)
        self._family, self._goes_on = family, bool(earlier and not options.config)
        filed = self._filed(None)
        self.env_kwargs = _env_kwargs(options, filed.pop(config.ENV_KWARGS, {}))
        flags = {key: value for key in (*config.RUN_KEYS, "seed") if (value := getattr(options, key)) is not None}
        self._typed = from_assignments(options.set) | flags
        self.lengths = _lengths(options, filed | self._typed)
        self.keys: dict[str, Any] = {}

    def make_agent(self, source: Any, policy: Any) -> "tfrl.Agent":
        """Makes the agent for an env or a log, starting from any policy."""
        print("Loading Keras...", flush=True)
        classes = {word: getattr(tfrl, name) for word, name in ALGORITHMS.items()}

        from tfrl.settings import declared_settings

        algorithm, declared = self._options.algorithm, {word: declared_settings(cls) for word, cls in classes.items()}
        self.file.check_keys(declared, algorithm, self._env_name)
        overruled = {config.ENV_KWARGS, *self._overruled(policy)}
        filed = {key: value for key, value in self._filed(policy).items() if key not in overruled}
        keys = {key: value for key, value in config.merged(filed, self._typed).items() if key not in self.lengths}
        keys, values = read_for(classes[algorithm], keys, self.lengths.get("steps"))
        self.keys = self.lengths | keys | ({config.ENV_KWARGS: self.env_kwargs} if self.env_kwargs else {})
        return classes[algorithm](source, policy=policy, **values)

    def _filed(self, policy: Any) -> dict[str, Any]:
        """Returns the file's keys for this run. The backup of one that goes on brings the seed."""
        shape = policy.agent_settings() if policy else None
        keys = self.file.choose(ALGORITHMS, self._options.algorithm, self._family, self._env_name, policy=shape)
        return {key: value for key, value in keys.items() if not (self._goes_on and key == "seed")}

    def _overruled(self, policy: Any) -> set[str]:
        """Returns the tuned settings that yield to those of a starting policy, or that contradict a typed one."""
        if self._options.config:
            return set()
        has_own_critic = self._typed.keys() & {"value_network", "privileged"}
        return {*(policy.agent_settings() if policy else ()), *(["share_network"] if has_own_critic else ())}


class Help(argparse.Action):
    """`--help`, which after an algorithm's name also explains its settings."""

    def __call__(self, parser: argparse.ArgumentParser, options: argparse.Namespace, *unused: Any) -> None:
        parser.print_help()
        if name := ALGORITHMS.get((getattr(options, "algorithm", None) or "").lower()):
            from tfrl.settings import explain_settings

            listed = explain_settings(getattr(tfrl, name)).removeprefix("Settings:")
            print(f"\n{name}'s settings, for --set. A run prints any tuned values that replace these defaults.{listed}")
        parser.exit()


def learns_offline(options: argparse.Namespace) -> bool:
    """Whether the run learns from episodes alone, even if it validates in an env."""
    has_episodes = options.env is None or options.demonstrations or names_episodes(options.env)
    return options.algorithm in demonstrations.OFFLINE and bool(has_episodes) and options.teacher is None


def _env_kwargs(options: argparse.Namespace, filed: Any) -> dict[str, Any]:
    """Returns those of a file's arguments for the env that hold. Tuned ones yield to a policy's own preprocessing."""
    if not isinstance(filed, dict):
        raise InputError(f"env_kwargs is {filed!r}, but must be a table. Write it like env_kwargs.screen_size = 42.")
    if options.policy and not options.config:
        return {}
    return {name: value for name, value in filed.items() if name not in options.env_kwargs}


def _lengths(options: argparse.Namespace, keys: dict[str, Any]) -> dict[str, int]:
    """Checks and returns those of the keys that are for `fit`."""
    is_offline = learns_offline(options)
    if is_offline and (keys.keys() & {"steps", "envs"} or options.workers or options.asynchronous):
        raise InputError(
            f"{options.algorithm} learns from these episodes without stepping an env. Give --epochs in place of "
            "--steps, and no options for envs."
        )
    keys = ({"epochs": OFFLINE_EPOCHS} if is_offline else {"steps": DEFAULT_STEPS}) | keys
    names = [name for name in config.RUN_KEYS if name in keys]
    return {name: whole_number(name, literals.number_of_kind(name, keys[name], int)) for name in names}


def from_assignments(assignments: list[str]) -> dict[str, Any]:
    """Reads `NAME=VALUE`, and `NAME.KEY=VALUE` for one entry of a dict, into what a file would hold."""
    keys: dict[str, Any] = {}
    for assignment in assignments:
        name, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f"--set {assignment} has no value. Write --set NAME=VALUE.")
        name, dot, key = name.partition(".")
        name = name.replace("-", "_")
        if not dot:
            keys[name] = literals.parse_number(text)
        elif isinstance(keys.setdefault(name, {}), dict):
            keys[name][key] = literals.parse_number(text)
        else:
            raise InputError(f"--set gives {name} both whole and in parts. Keep one of them.")
    return keys


def read_for(algorithm: Any, keys: dict[str, Any], steps: int | None) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns an algorithm's settings as a file keeps them, and as its constructor takes them."""
    from tfrl.settings import Settings, declared_settings

    kinds = {name: setting.kind for name, setting in declared_settings(algorithm).items()}
    keys = {key: literals.number_of_kind(key, value, kinds.get(key)) for key, value in keys.items()}
    Settings(algorithm, values := values_of(keys, steps=steps))  # It refuses the constructor's other names, like `env`.
    return keys, values


def values_of(keys: dict[str, Any], *, steps: int | None = None) -> dict[str, Any]:
    """Reads each text as a literal, or as a call such as `Linear(1, 0, steps)` or `GRUCell(64)`."""

    def read(value: Any) -> Any:
        if isinstance(value, dict):  # A Gaussian has choices that are named "none".
            return {key: entry if entry == "none" else read(entry) for key, entry in value.items()}
        if isinstance(value, list):
            return list(map(read, value))
        try:
            return literals.parse(value, functools.partial(_resolve, steps)) if isinstance(value, str) else value
        except InputError:
            raise
        except ValueError:
            return value  # The setting itself says what it takes.

    return {name: read(value) for name, value in keys.items()}


def _resolve(steps: int | None, path: str, arguments: list[Any] | None, keywords: dict[str, Any]) -> Any:
    """Makes one of the few classes that a setting may name. Any other bare name is the run's `steps`, or text."""
    import keras

    ours = [getattr(module, name) for module in (tfrl.schedules, tfrl.networks) for name in module.__all__]
    cells = keras.layers.GRUCell, keras.layers.LSTMCell, keras.layers.SimpleRNNCell
    classes, name = {cls.__name__: cls for cls in [*ours, tfrl.Gaussian, tfrl.ICM, *cells]}, path.rpartition(".")[2]
    if (cls := {known.lower(): cls for known, cls in classes.items()}.get(name.lower())) is None:
        if arguments is not None:
            raise InputError(f"A setting cannot be a {name}. {suggest(name, classes)}")
        return steps if steps and name.lower() == "steps" else path
    try:
        return cls(*arguments or (), **keywords)
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        names = [name for name in inspect.signature(cls).parameters if name != "kwargs"]
        raise InputError(f"The arguments of {path} do not fit {cls.__name__}({', '.join(names)}): {error}") from error
