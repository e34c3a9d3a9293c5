"""The `tfrl` command. Each subcommand imports what it needs as it runs, so that `--help` is quick."""

import argparse
import io
import sys
from collections.abc import Sequence
from importlib.util import find_spec

import tfrl
from tfrl.cli import check, decide, estimate, evaluate, export, inspect, plot, record, train, tune, verify
from tfrl.cli.settings import Help
from tfrl.core import ExportError, InputError

_COMMANDS = {
    "check": check,
    "train": train,
    "tune": tune,
    "evaluate": evaluate,
    "estimate": estimate,
    "export": export,
    "decide": decide,
    "record": record,
    "verify": verify,
    "inspect": inspect,
    "plot": plot,
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status: 0 on success, 1 on a failed check, 2 on bad input."""
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # On Windows a pipe has a code page, which lacks most signs.
    parser = argparse.ArgumentParser(prog="tfrl", description="Train, export and verify reinforcement learning agents.")
    parser.add_argument("--version", action="version", version=f"tfrl {tfrl.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, command in _COMMANDS.items():
        subparser = commands.add_parser(name, help=command.__doc__, description=command.__doc__, add_help=False)
        subparser.add_argument("-h", "--help", action=Help, nargs=0, help="show this, and any ALGORITHM's settings")
        command.add_arguments(subparser)
        subparser.set_defaults(run=command.run)
    options = parser.parse_args(arguments)
    if "" not in sys.path:
        sys.path.append("")  # So that `module:id` finds a module in the current folder, as `python -m tfrl` does.
    try:
        return options.run(options) or 0
    except ModuleNotFoundError as error:
        advice = ". Install it, or all of tfrl: tfrl-runtime brings only NumPy and LiteRT."
        return _fail(f"{error}{advice * (str(error).startswith('No module') and not find_spec('keras'))}", 2)
    except (InputError, OSError) as error:
        return _fail(error, 2)
    except (ExportError, FloatingPointError) as error:
        return _fail(error, 1)
    except KeyboardInterrupt:
        return _fail("Interrupted.", 130)


def _fail(message: object, status: int) -> int:
    print(f"tfrl: {message}", file=sys.stderr)
    return status
