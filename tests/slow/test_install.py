"""A clean installation, the documented examples, and the report in a browser."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from support import ROOT, read_results, write_images

pytestmark = pytest.mark.slow

PAGE_PATHS = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
SMALL_RUN_FLAGS = {
    "train": "--width 0.125 --epochs 2",
    "universal": "--passes 64 --set batch_size=4",
    "landscape": "--grid 3",
}


def run_command(*command, **options):
    return subprocess.run(
        list(map(str, command)), check=True, text=True, stdout=subprocess.PIPE, timeout=1800, **options
    ).stdout


@pytest.fixture(scope="module")
def install_directory(tmp_path_factory):
    """A clean environment with the wheel in it, and the demo's output. Only built packages, so no compiler."""
    directory = tmp_path_factory.mktemp("install")
    run_command(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", directory, ROOT)
    run_command(sys.executable, "-m", "venv", directory / "env")
    run_command(
        directory / "env/bin/pip", "install", "--quiet", "--no-compile", "--only-binary=:all:", *directory.glob("*.whl")
    )
    run_command(directory / "env/bin/feint", "demo", "--out", "demo", cwd=directory)
    yield directory
    shutil.rmtree(directory / "env")  # several gigabytes


def test_demo_from_a_wheel_reports_intermediate_success_rates(install_directory):
    rates = [float(row["success"]) for row in read_results(install_directory / "demo")]
    assert sum(0.1 < rate < 0.9 for rate in rates) > len(rates) / 4
    assert "synthetic" in (install_directory / "demo/report.html").read_text()


def test_demo_from_a_git_url_matches_the_wheel(install_directory):
    run_command(install_directory / "env/bin/pip", "uninstall", "--quiet", "--yes", "feint")
    run_command(install_directory / "env/bin/pip", "install", "--quiet", f"git+{ROOT.as_uri()}")
    assert "report.html" in run_command(
        install_directory / "env/bin/feint", "demo", "--out", "from-git", cwd=install_directory
    )
    assert read_results(install_directory / "from-git") == read_results(install_directory / "demo")


def test_report_opens_without_errors_or_requests(workspace):
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    if chromium is None:
        pytest.skip("needs chromium on PATH, or its path in CHROMIUM")
    report, messages, requests = (workspace.directory / "uninterrupted/report.html").as_uri(), [], []
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium, args=["--disable-quic"]).new_page()
        page.on("console", lambda message: messages.append(message.text))
        page.on("pageerror", messages.append)
        page.on("request", lambda request: requests.append(request.url))
        page.goto(report)
        widths = page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)")
    assert messages == []
    assert [url for url in requests if not url.startswith("data:")] == [report]
    assert len(widths) > 3
    assert all(widths)


def find_code_blocks(markdown, language):
    """Return the runnable blocks. A fence with a title, such as ```toml title="pyproject.toml", is an excerpt."""
    return re.findall(rf"```{language}\n(.*?)```", markdown, re.DOTALL)


@pytest.mark.parametrize("page_path", PAGE_PATHS, ids=lambda path: path.relative_to(ROOT).as_posix())
def test_docs_examples_run(page_path, cli, data_path, network_path, images, tmp_path, monkeypatch):
    """Run `console` and `python` blocks at a small size, on generated data, and plan the studies in `toml` blocks."""
    monkeypatch.chdir(tmp_path)
    write_images(tmp_path / "images", *images)
    shutil.copytree(ROOT / "examples", "examples")
    markdown = page_path.read_text(encoding="utf-8")
    markdown = re.sub(r"timm:[\w.]+", "support:build_image_model", markdown).replace("data/utd-mhad", str(data_path))
    if "--out stgcn.safetensors" not in markdown:
        shutil.copy(network_path, "stgcn.safetensors")

    for line in "".join(find_code_blocks(markdown, "console")).replace("\\\n", "").splitlines():
        program, command, *arguments = shlex.split(line, comments=True)
        assert program == "feint"
        cli(command, *arguments, *SMALL_RUN_FLAGS.get(command, "").split())
    exec("".join(find_code_blocks(markdown, "python")), {"__name__": "example"})
    for index, study in enumerate(find_code_blocks(markdown, "toml")):
        if "[project" not in study:  # a plug-in's pyproject.toml is not a study
            (tmp_path / f"{index}.toml").write_text(study, encoding="utf-8")
            assert "to do" in cli("run", f"{index}.toml", "--dry-run").out
