"""The command line. Each command's module defines `add_arguments` and `run_command`, and imports torch lazily."""

import argparse
import atexit
import errno
import gc
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from lightning_rl.cli import doctor, evaluate, export, listing, report, resume, sweep, train, ui
from lightning_rl.errors import (
    SignalInterrupt,
    TrainingError,
    UsageError,
    make_unknown_name_error,
    raise_signal_interrupt,
)
from lightning_rl.runtime.process import configure_process, silence_libraries

COMMANDS = {
    "train": train,
    "run": train,
    "resume": resume,
    "eval": evaluate,
    "export": export,
    "sweep": sweep,
    "report": report,
    "ui": ui,
    "list": listing,
    "doctor": doctor,
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command.

    Args:
        argv: The command and its arguments. Defaults to `sys.argv[1:]`.

    Returns:
        The exit status: 0 on success, 2 for invalid input, 128 + the number of a terminating signal, otherwise 1.
    """
    try:
        return _dispatch_command(list(sys.argv[1:] if argv is None else argv)) or 0
    except (UsageError, TrainingError) as error:
        _print_error(f"Error: {error}", error)
        return 2 if isinstance(error, UsageError) else 1
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EROFS):
            raise
        _print_error(f"Error: Cannot write {error.filename or 'a file'}: {error.strerror}.", error)
        return 1
    except (SignalInterrupt, KeyboardInterrupt) as interrupt:
        signal_number = interrupt.signal_number if isinstance(interrupt, SignalInterrupt) else signal.SIGINT
        _print_error(f"Stopped by {signal.Signals(signal_number).name}.", interrupt)
        return 128 + signal_number


def _dispatch_command(argv: list[str]) -> int | None:
    if not argv or argv[0] in ("-h", "--help"):
        _print_usage()
        return 0
    if argv[0] not in COMMANDS:
        raise make_unknown_name_error("command", argv[0], COMMANDS)
    command = COMMANDS[argv[0]]
    parser = argparse.ArgumentParser(f"lightning-rl {argv[0]}", description=command.__doc__, allow_abbrev=False)
    command.add_arguments(parser)
    arguments, unknown_arguments = parser.parse_known_intermixed_args(argv[1:])
    if unknown_arguments:
        _reject_renamed_options(unknown_arguments)
        parser.error(f"unrecognized arguments: {' '.join(unknown_arguments)}")
    configure_process()
    silence_libraries()
    atexit.register(gc.freeze)  # skips the final garbage collection, which takes a second with torch imported
    sys.path.append(str(Path.cwd()))  # for env=module:Id and algo=module:Class
    signal.signal(signal.SIGTERM, raise_signal_interrupt)
    return command.run_command(arguments)


def _reject_renamed_options(arguments: list[str]) -> None:
    from lightning_rl.storage.migration.settings import RENAMED_ARGUMENTS

    for option in (argument.partition("=")[0] for argument in arguments):
        if option in RENAMED_ARGUMENTS:
            raise UsageError(f"{option} was renamed to {RENAMED_ARGUMENTS[option]}.")


def _print_usage() -> None:
    print("usage: lightning-rl COMMAND [--help]\n\nReinforcement learning from pixels that generalizes.\n")
    for name, module in COMMANDS.items():
        print(f"  {name:8}{'The same as train.' if name == 'run' else module.__doc__}")


def _print_error(message: str, error: BaseException) -> None:
    print(message, *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
