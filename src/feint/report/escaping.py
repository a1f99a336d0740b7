"""Keeping a user's text from acting as terminal commands."""

import re

from feint.names import escape_surrogates


def strip_control_characters(text: str) -> str:
    """Replace control characters, which a terminal would obey, and escape bytes of file names that are not UTF-8."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", escape_surrogates(text))
