"""Format detection and text decoding for keypoint files, whose suffixes are common to many formats."""

import codecs
import os
import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from feint import limits
from feint.core.reader import Reader
from feint.image.readers import IMAGE_FOLDER, IMAGE_SUFFIXES

SAMPLE_COUNT = 8
PREFIX_BYTES = 2**17


def sample_files(files: Sequence[Path]) -> list[Path]:
    """Return the first few files and a few evenly spaced ones, so that detection takes constant time."""
    return list(dict.fromkeys([*files[:SAMPLE_COUNT], *files[:: len(files) // SAMPLE_COUNT + 1]]))


def get_encoding(contents: bytes) -> str:
    """Return the encoding that the byte order mark at the start of `contents` declares, by default UTF-8."""
    return "utf-16" if contents.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"


def read_text(path: str | Path, max_byte_count: int) -> str:
    """Read an entire text file, with little overhead for formats that have a file for each frame."""
    descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))  # half the system calls of `open`
    try:
        contents = os.read(descriptor, 2**14)
        if contents and (size := os.fstat(descriptor).st_size) > len(contents):
            limits.check_limit(max_byte_count, size, "bytes", path)
            with open(descriptor, "rb", closefd=False) as file:
                contents += file.read()
    finally:
        os.close(descriptor)
    return contents.decode("ascii" if contents.isascii() else get_encoding(contents), "replace")


def read_prefix(path: Path) -> str:
    """Return the start of a text file, or "" if it is unreadable."""
    try:
        with path.open("rb") as file:
            contents = file.read(PREFIX_BYTES)
    except OSError:
        return ""
    return contents.decode(get_encoding(contents), "replace")


def prefer_to_images(reader: Reader, has_clips: Callable[[list[Path]], bool]) -> Reader:
    """Return `reader` with precedence over the image formats if `has_clips(files)`, since estimators render frames."""

    def is_preferred(files: list[Path]) -> bool:
        sample = random.Random(0).sample(files, min(len(files), 64))  # avoids a pass over all files if none is an image
        has_images = any(file.suffix.lower() in IMAGE_SUFFIXES for file in sample)
        return has_images and IMAGE_FOLDER.is_preferred(files) and has_clips(files)

    return replace(reader, is_preferred=is_preferred)
