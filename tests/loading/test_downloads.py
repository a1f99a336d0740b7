"""Downloading data sets from a local server."""

import functools
import http.server
import threading
import zipfile

import pytest


@pytest.fixture
def server(tmp_path):
    (tmp_path / "served").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as http_server:
        threading.Thread(target=http_server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{http_server.server_port}"
        http_server.shutdown()


def test_download_extracts_atomically_inside_output_directory(server, cli, tmp_path):
    with zipfile.ZipFile(tmp_path / "served" / "good.zip", "w") as archive:
        archive.writestr("Skeleton/a.mat", "clip")
        archive.writestr("../../escaped.txt", "out")
    (tmp_path / "served" / "page.zip").write_text("<html>Sign in</html>")
    output_directory = tmp_path / "data" / "utd"
    for name in ("page.zip", "missing.zip"):
        assert (
            name in cli("data", "get", "utd-mhad", "--out", output_directory, "--url", f"{server}/{name}", expect=2).err
        )
        assert not list(output_directory.parent.iterdir())
    cli("data", "get", "utd-mhad", "--out", output_directory, "--url", f"{server}/good.zip")
    assert (output_directory / "Skeleton" / "a.mat").read_text() == "clip"
    assert list(tmp_path.rglob("escaped.txt")) == [output_directory / "escaped.txt"]
    assert (
        "exists already"
        in cli("data", "get", "utd-mhad", "--out", output_directory, "--url", f"{server}/good.zip", expect=2).err
    )
    assert "may not be redistributed" in cli("data", "get", "ntu60").out
