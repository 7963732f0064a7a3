"""The exceptions that end a command, and suggestions for misspelled names."""

import difflib
import signal
from collections.abc import Iterable

MAX_LISTED_CHOICES = 20
TIME_LIMIT_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2)  # of `sbatch --signal`; submitit uses the second
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, *TIME_LIMIT_SIGNALS)


class UsageError(Exception):
    """Invalid input. The message names the cause and, where there is one, the fix."""


class TrainingError(Exception):
    """A run cannot continue, for example because a loss or a reward is not finite."""


class SignalInterrupt(BaseException):
    """The process received `signal_number`. Like KeyboardInterrupt, it is not caught by `except Exception`."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number


def raise_signal_interrupt(signal_number: int, frame: object) -> None:
    """Raise `SignalInterrupt`. Pass this function to `signal.signal`."""
    raise SignalInterrupt(signal_number)


def check_positive_integer(name: str, value: object) -> None:
    """Raise `UsageError` unless `value`, of the argument `name`, is an integer of at least 1."""
    if not isinstance(value, int) or value < 1:
        raise UsageError(f"{name} must be a positive integer, got {value!r}.")


def make_unknown_name_error(kind: str, name: object, known: Iterable[str]) -> UsageError:
    """Build the error for a name that does not exist.

    Args:
        kind: What the name refers to, such as "env".
        name: The name that the user gave.
        known: The valid names. The message suggests the closest one, or lists them.
    """
    by_lower_case = {candidate.lower(): candidate for candidate in sorted(known)}
    closest = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1)
    if closest:
        hint = f"Did you mean '{by_lower_case[closest[0]]}'?"
    elif len(by_lower_case) <= MAX_LISTED_CHOICES:
        hint = f"Choose from: {', '.join(by_lower_case.values())}."
    else:
        hint = "`lightning-rl list` shows the choices."
    return UsageError(f"Unknown {kind} '{name}'. {hint}")
