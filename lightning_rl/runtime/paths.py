"""Expansion of the paths that users give."""

from pathlib import Path

from lightning_rl.errors import UsageError


def expand_user_path(path: str | Path) -> Path:
    """Return `path` with a leading `~` or `~user` replaced by the home directory.

    Raises:
        UsageError: The user does not exist or has no home directory.
    """
    try:
        return Path(path).expanduser()
    except RuntimeError:
        raise UsageError(f"Cannot expand the path {path}: {Path(path).parts[0]} names no home directory.") from None
