"""The errors that a user can mend. The command line prints them without a traceback."""

import importlib
from typing import Any


class CarpError(ValueError):
    """A mistake in the input or the set-up. The message names the cause and the mend."""


class ProviderStop(CarpError):
    """The LM cannot answer any row for now. Finished calls are cached, so a rerun resumes."""


class Unavailable(CarpError):
    """A method lacks what it needs for this task, such as a download or a word. Another one may do."""


def require(module: str, purpose: str, extra: str) -> Any:
    """An optional dependency."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise CarpError(f'{purpose} needs {module}. In a clone of CARP, run: pip install ".[{extra}]"') from error


def first_line(error: BaseException) -> str:
    """The gist of a library's error, to quote in one of ours."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)[:300]
