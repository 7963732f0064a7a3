"""Arguments that several commands accept."""

import argparse


def add_run_argument(parser: argparse.ArgumentParser) -> None:
    """Add the positional `run` to `parser`."""
    parser.add_argument(
        "run",
        metavar="RUN",
        help="a run's id or a prefix of it, a checkpoint's path, or latest; RUN@FRAMES is an earlier result",
    )


def add_overrides_argument(parser: argparse.ArgumentParser, examples: str) -> None:
    """Add the positional list `overrides` to `parser`, with `examples` in its help text."""
    parser.add_argument("overrides", nargs="*", default=[], metavar="key=value", help=f"such as {examples}")


def add_json_argument(parser: argparse.ArgumentParser) -> None:
    """Add the flag `--json` to `parser`."""
    parser.add_argument("--json", action="store_true", help="print one JSON object; other output goes to stderr")
