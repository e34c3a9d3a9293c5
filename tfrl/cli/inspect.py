"""Show what a log holds and how it was read, or a model's spaces, signatures, size and a request for TF Serving."""

import argparse
import shlex
import sys
from pathlib import Path
from typing import Any

import numpy as np

import tfrl
from tfrl.cli import arguments, demonstrations
from tfrl.core import InputError
from tfrl.core.files import size_of
from tfrl.episodes.loading import names_episodes
from tfrl.export.flatbuffer import IDENTIFIER
from tfrl.runtime.description import GREEDY, Description, TensorSpec
from tfrl.runtime.exported import ExportedActor
from tfrl.runtime.loading import saved_model_in
from tfrl.runtime.micro import MicroActor
from tfrl.runtime.serving.endpoint import Endpoint, is_url, predict_body

_REST_PORT = 8501


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        metavar="MODEL",
        help="a .keras file, an export or a Serving URL; or a log: a table, an .npz file or a folder",
    )
    parser.add_argument("--url", metavar="URL", help="the model's REST address, for the request")
    demonstrations.add_table_options(parser)


def run(options: argparse.Namespace) -> None:
    if (given := demonstrations.table_options(options)) or names_episodes(options.model):
        print(tfrl.Episodes.load(options.model, **given).describe())
        return
    actor = arguments.load_actor(options.model)
    description = actor.description if (is_export := isinstance(actor, ExportedActor)) else Description.of(actor.policy)
    facts = _origin(options.model, actor, description) | {
        "exported by": f"tfrl {description.release}" if is_export and description.release else None,
        "observation": description.spaces.observation,
        "action": description.spaces.action,
        "candidates": description.spaces.candidates,
        "action words": description.spaces.action_words,
        "preprocessing": description.spaces.preprocessing,
        "env options": description.spaces.env_options,
        "frame stacks": description.spaces.to_json().get("frame_stacks"),
        "runtimes": _runtimes(options.model, actor),
        "arena": f"{actor.arena_size:,} bytes" if isinstance(actor, MicroActor) else None,
    }
    for name in description.signatures:
        facts[name] = f"{_listed(description.inputs(name))} -> {_listed(description.outputs(name))}"
    for name, (scale, offset) in description.scaling.items():
        facts[f"real {name}"] = f"int8 * {_brief(scale)} + {_brief(offset)}"
    for name, (low, high) in description.ranges.items():
        facts[f"calibrated {name}"] = f"{_brief(low)} to {_brief(high)}"
    for name, fact in facts.items():
        if fact is not None:
            print(f"{name + ':':<18} {fact}")
    if not description.scaling:
        served = "" if is_url(options.model) else ", once TF Serving has this policy as a SavedModel"
        print(f"\nA request{served}:\n{_curl(description, _rest_endpoint(options))}")


def _origin(model: str, actor: Any, description: Description) -> dict[str, Any]:
    if is_url(model):
        return {"model": f"{model}, version {actor.version}"}
    path = Path(model).expanduser()
    if not isinstance(actor, ExportedActor):
        kind = f"a {type(actor).__name__} agent after {actor.env_steps:,} steps"
    elif path.is_dir():
        path, kind = saved_model_in(path), "a SavedModel"
    else:
        kind = f"{actor.KIND} in {description.quantization or 'float32'}"
    return {"model": f"{path}, {kind}", "size": f"{size_of(path):,} bytes"}


def _runtimes(model: str, actor: Any) -> str | None:
    from tfrl.export import runtimes  # At the top, LiteRT's CompiledModel would delay every command by half a second.

    if not isinstance(actor, ExportedActor) or is_url(model):
        return None
    path = Path(model).expanduser()
    content = path.read_bytes() if path.is_file() else b""
    return runtimes.summary(runtimes.obstacles(content)) if content[4:8] == IDENTIFIER else None


def _listed(specs: dict[str, TensorSpec]) -> str:
    return ", ".join(f"{name} {dtype}{['batch', *shape]}".replace("'", "") for name, (shape, dtype) in specs.items())


def _brief(values: np.ndarray) -> str:
    """In full, unless they are for the pixels of an image."""
    return np.array2string(values.ravel(), sys.maxsize, threshold=1000, floatmode="unique", separator=", ")


def _rest_endpoint(options: argparse.Namespace) -> Endpoint:
    if options.url:
        if (endpoint := Endpoint.parse(options.url)).protocol != "http":
            raise InputError(f"--url is {options.url}, but curl speaks REST. Write http://HOST:8501/v1/models/NAME.")
        return endpoint
    if is_url(options.model):
        endpoint = Endpoint.parse(options.model)
        rest = f"{endpoint.address.rsplit(':', 1)[0]}:{_REST_PORT}"
        return endpoint if endpoint.protocol == "http" else endpoint._replace(protocol="http", address=rest)
    path = Path(options.model).expanduser().resolve()
    folder = path.parent if path.is_file() or path.name.isdecimal() else path
    return Endpoint("http", False, f"localhost:{_REST_PORT}", "", folder.name)


def _curl(description: Description, endpoint: Endpoint) -> str:
    """The body is piped, since an image is longer than an argument may be."""
    spaces, specs = description.spaces, description.for_requests().inputs(GREEDY)
    rows = [np.clip(np.zeros(leaf.shape), leaf.low, leaf.high) for leaf in spaces.observation.leaves]
    if spaces.mask:
        rows[spaces.mask.index] = np.ones_like(rows[spaces.mask.index])
    rows.append(np.zeros(description.state_size))
    inputs = {
        name: np.full((1, *row.shape), "") if spec.dtype == "string" else np.array([row], spec.dtype)
        for (name, spec), row in zip(specs.items(), rows, strict=False)
    }
    body, url = predict_body(GREEDY, inputs), f"{endpoint.url}:predict"
    return f"echo {shlex.quote(body)} | curl --silent --show-error --data @- {shlex.quote(url)}"
