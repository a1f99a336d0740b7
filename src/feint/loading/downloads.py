"""Downloading the data sets that have a public URL."""

import shutil
import zipfile
from pathlib import Path

import pooch

from feint import limits
from feint.errors import FeintError, make_unknown_name_error, wrap_read_errors
from feint.storage.atomic import report_write_errors
from feint.storage.locks import reserve_temporary_path

URLS = {
    "utd-mhad": "https://personal.utdallas.edu/~kehtar/UTD-MAD/Skeleton.zip",
    "nw-ucla": "https://www.dropbox.com/s/10pcm4pksjy6mkq/all_sqe.zip?dl=1",
}
NTU_INSTRUCTIONS = (
    "NTU RGB+D may not be redistributed. Request it at https://rose1.ntu.edu.sg/dataset/actionRecognition/ and "
    "download nturgbd_skeletons_s001_to_s017.zip (for NTU 120, also nturgbd_skeletons_s018_to_s032.zip). "
    "Feint reads the archives as they are."
)
INSTRUCTIONS = {
    "ntu60": NTU_INSTRUCTIONS,
    "ntu120": NTU_INSTRUCTIONS,
    "hdm05": "Download HDM05_cut_amc.zip from https://resources.mpi-inf.mpg.de/HDM05/cuts/index.html and unpack it, "
    "with the five HDM_*.asf skeletons.",
}


def download_dataset(name: str, output_directory: Path, url: str | None = None) -> None:
    """Download and extract a zip archive. `output_directory` is created atomically.

    Args:
        name: A key of `URLS`, unless `url` is set.
        output_directory: A directory that is empty or does not exist.
        url: Overrides the data set's default URL.

    Raises:
        FeintError: If the name is unknown, the directory is not empty, or the download or extraction fails.
    """
    if name not in URLS and url is None:
        raise make_unknown_name_error("data set", name, [*URLS, *INSTRUCTIONS])
    if output_directory.exists() and (output_directory.is_file() or any(output_directory.iterdir())):
        raise FeintError(f"{output_directory} exists already. Choose another directory with --out.")
    url = url or URLS[name]
    pooch.get_logger().setLevel("WARNING")
    with report_write_errors(output_directory):
        output_directory.parent.mkdir(parents=True, exist_ok=True)
        with reserve_temporary_path(output_directory.parent) as temporary_path:
            temporary_path.mkdir()
            extracted_directory = temporary_path / "files"
            with (
                wrap_read_errors(url, "a zip archive"),
                zipfile.ZipFile(pooch.retrieve(url, None, "archive.zip", temporary_path)) as archive,
            ):
                limits.check_compression_ratio(archive)
                archive.extractall(extracted_directory)  # drops "..", absolute paths and links
                if not extracted_directory.exists():
                    raise ValueError("it is empty")
            shutil.copymode(output_directory.parent, extracted_directory)
            if output_directory.is_dir():
                output_directory.rmdir()  # Windows cannot rename onto an empty directory
            extracted_directory.replace(output_directory)
