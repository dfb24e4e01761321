"""The version of gmooar that reports and exports name."""

from importlib.metadata import PackageNotFoundError, version


def find_version() -> str:
    """Return the installed version, or "unknown" for a checkout that is only on Python's path."""
    try:
        return version("gmooar")
    except PackageNotFoundError:
        return "unknown"
