"""Sample a decision for each request, print it with its id, and log it for a later reward."""

import argparse
import json
import sys

import numpy as np

import tfrl
from tfrl.core import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a .tflite file, a SavedModel or a Serving URL")
    parser.add_argument("requests", metavar="REQUESTS", help="a file with one observation in JSON on each line, or -")
    parser.add_argument("--log", required=True, metavar="DIR", help="the folder of the log")
    parser.add_argument("--session-key", metavar="KEY", help="the entry of a request that names its session")
    parser.add_argument("--seed", type=int, metavar="S", help="the random seed; default: one is drawn")


def run(options: argparse.Namespace) -> None:
    actor = tfrl.runtime.load(options.model, seed=options.seed, log=options.log)
    words, first = (actor.action_words or {}).get("action"), actor.spaces.action.leaves[0].low
    is_piped = options.requests == "-"
    with open(sys.stdin.fileno() if is_piped else options.requests, "rb", closefd=not is_piped) as file:
        for number, line in ((number, line) for number, line in enumerate(file, 1) if line.strip()):
            try:
                request = json.loads(line.decode("utf-8-sig"))
                decision = actor.decide(request, options.session_key and request[options.session_key])
            except (KeyError, TypeError, ValueError) as error:
                cause = f"it has no {error}" if isinstance(error, KeyError) else error
                raise InputError(
                    f"Line {number} of {options.requests} is no request for this model: {cause}"
                ) from error
            answer = decision._asdict() | (
                {"word": words[decision.action - first]} if words and not decision.action.ndim else {}
            )
            print(json.dumps(answer, default=lambda array: np.asarray(array).tolist()), flush=True)
