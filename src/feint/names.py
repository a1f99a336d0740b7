"""Comparison of names that users type or that file systems store."""

import unicodedata


def normalize_name(name: str) -> str:
    """Return a key that is equal for names that differ only in letter case or Unicode normalization."""
    # Case folding can decompose characters, so the name is composed again afterwards.
    return unicodedata.normalize("NFC", unicodedata.normalize("NFC", name).casefold())


def escape_surrogates(text: str) -> str:
    """Replace the lone surrogates that represent a file name's non-UTF-8 bytes with backslash escapes."""
    return text.encode("utf-8", "backslashreplace").decode("utf-8")


def escape_formula(text: str) -> str:
    """Prefix an apostrophe to a CSV cell that a spreadsheet would evaluate as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
