"""Size limits, far above those of real data, so that a corrupt or malicious file is rejected early."""

import zipfile

from feint.errors import FeintError

MAX_FRAMES = 100_000
MAX_JOINTS = 256
MAX_BODIES = 32
MAX_CLASSES = 100_000
MAX_CLIP_VALUES = 30_000_000
MAX_TEXT_BYTES = 256 * 2**20
MAX_IMAGE_PIXELS = 80_000_000
MAX_COMPRESSION_RATIO = 200
MAX_STUDY_BYTES = 2**20
MAX_STUDY_RECORDS = 100_000
MAX_WIDTH = 8


def check_limit(limit: int, count: int, unit: str, source: object) -> None:
    """Raise `FeintError` if `count` exceeds `limit`.

    Args:
        limit: The largest valid count.
        count: The actual count.
        unit: What is counted, in the plural, such as "frames".
        source: The file or object that the message names.
    """
    if count > limit:
        raise FeintError(f"{source} has {count:,} {unit}; the limit is {limit:,}.")


def check_compression_ratio(archive: zipfile.ZipFile) -> None:
    """Raise `FeintError` for a zip bomb. Small archives are exempt, since constant data has a very high ratio."""
    compressed_size = sum(member.compress_size for member in archive.infolist())
    uncompressed_size = sum(member.file_size for member in archive.infolist())
    check_limit(
        max(MAX_COMPRESSION_RATIO * compressed_size, MAX_TEXT_BYTES),
        uncompressed_size,
        "bytes when unpacked",
        archive.filename,
    )
