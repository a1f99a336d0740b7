"""Errors caused by user input."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class FeintError(Exception):
    """Invalid user input. The message names the cause and, if there is one, the file."""


def make_unknown_name_error(kind: str, name: str, known_names: Iterable[str]) -> FeintError:
    """Build the error for an unknown name, with the closest match as a suggestion.

    Args:
        kind: What the name identifies, such as "attack".
        name: The unknown name.
        known_names: The valid names.
    """
    choices = list(known_names)
    nearest = difflib.get_close_matches(name.lower(), choices, n=1)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    return FeintError(f"Unknown {kind} '{name}'.{hint} Choose from: {', '.join(choices) or 'nothing'}.")


@contextmanager
def wrap_read_errors(
    path: object, expected: str, error_types: type[Exception] | tuple[type[Exception], ...] = Exception
) -> Iterator[None]:
    """Convert a parser's exceptions to a `FeintError` that names the file.

    Enclose only the parser: a bug inside the block is also reported as an invalid file.

    Args:
        path: The file, or any description of the input.
        expected: The expected contents, such as "an image".
        error_types: The exceptions to convert. By default all, since libraries raise many types for corrupt files.
    """
    try:
        yield
    except FeintError:
        raise
    except error_types as error:
        cause = f"'{error.args[0]}' is missing" if type(error) is KeyError else str(error) or type(error).__name__
        raise FeintError(f"{path} cannot be read as {expected}: {cause.splitlines()[0][:200]}") from error


def summarize_exception(error: BaseException) -> str:
    """Return an exception's type and the start of its message, on one line."""
    first_line = next(iter(str(error).strip().splitlines()), "")
    return f"{type(error).__name__}: {first_line[:300]}".removesuffix(": ")
