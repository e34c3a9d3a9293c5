"""The share of a default `tfrl train` that goes into validation: `python benchmarks/validation.py ALGORITHM ENV`."""

import contextlib
import sys
import tempfile
import time
from pathlib import Path

started, spent = time.perf_counter(), []

from tfrl.agents.validation import Validation  # noqa: E402
from tfrl.cli import main  # noqa: E402 (the imports are part of the run)


def timed(function):
    def call(*arguments):
        begun = time.perf_counter()
        result = function(*arguments)
        spent.append(time.perf_counter() - begun)
        return result

    return call


@contextlib.contextmanager
def opened(*arguments, untimed=Validation.opened):
    """Making the envs and compiling the policy for them count too."""
    with contextlib.ExitStack() as stack:
        yield timed(stack.enter_context)(untimed(*arguments))


Validation.scores, Validation.opened = timed(Validation.scores), opened
with tempfile.TemporaryDirectory() as folder:
    status = main(["train", *sys.argv[1:], "--seed", "1", "--out", str(Path(folder, "run"))])
seconds = time.perf_counter() - started
print(f"Validation took {sum(spent):.1f} of {seconds:.1f} s, which is {sum(spent) / seconds:.0%}.")
sys.exit(status)
