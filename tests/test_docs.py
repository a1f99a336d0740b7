"""The generated reference, and the links that the site's strict build does not check."""

import importlib
import re
import runpy
from pathlib import Path

import pytest
from markdown.extensions.toc import slugify

import feint
from feint import registry
from feint.cli import app

ROOT = Path(__file__).parents[1]
ROOT_PAGES = [ROOT / name for name in ("README.md", "CHANGELOG.md", "CONTRIBUTING.md")]
OPTION_PAGES = {"attacks": "attack", "universal": "universal", "defenses": "training"}


@pytest.fixture(scope="module")
def generator():
    return runpy.run_path(str(ROOT / "scripts/generate_reference.py"), run_name="generate_reference")


@pytest.fixture(scope="module")
def pages(generator):
    return generator["make_pages"]()


def get_section(markdown, heading):
    return markdown.split(f"\n## {heading}\n")[1].split("\n## ")[0]


def get_option_row(section, option):
    (line,) = [line for line in section.splitlines() if line.startswith(f"| `{option}` |")]
    return line[2:-2].split(" | ")


def list_anchors(page_path):
    text = page_path.read_text(encoding="utf-8")
    headings = re.findall(r"^#+ (.+)$", text, re.MULTILINE)
    return [slugify(heading, "-") for heading in headings] + re.findall(r'<a id="(.+?)"', text)


@pytest.mark.parametrize("kind", OPTION_PAGES)
def test_option_reference_lists_every_option_of_every_method(pages, kind):
    components = registry.REGISTRIES[kind]
    for name in (name for name in components if components[name].distribution is None):
        section = get_section(pages[f"reference/{OPTION_PAGES[kind]}-options.md"], name)
        for option in components.load_component(name).model_fields:
            assert get_option_row(section, option)


def test_option_reference_combines_an_overridden_default_with_the_inherited_docstring(pages):
    base_row, overriding_row = (
        get_option_row(get_section(pages["reference/attack-options.md"], name), "step_size")
        for name in ("ifgsm", "feint")
    )
    assert base_row[2] == f"`{feint.attacks.IFGSM().step_size}`"
    assert overriding_row[2] == f"`{feint.attacks.Feint().step_size}`" != base_row[2]
    assert overriding_row[3] == base_row[3] != ""


def test_option_reference_shows_required_options_and_paper_presets(pages):
    section = get_section(pages["reference/universal-options.md"], "ttp")
    assert get_option_row(section, "target")[2] == "required"
    assert get_option_row(section, "passes")[3] == f"`{feint.universal.TTP(target=0, preset='paper').passes}`"


@pytest.mark.parametrize("module_name", ["feint", "feint.attacks", "feint.universal", "feint.defenses"])
def test_api_reference_lists_every_exported_name(pages, module_name):
    module = importlib.import_module(module_name)
    for name in set(getattr(module, "__all__", dir(module))) - {"attacks", "universal", "defenses"}:
        assert re.search(rf"(toc_label:|##) {name}\n", pages[f"reference/api/{module_name}.md"]), name


def test_command_reference_lists_every_command_with_its_flags(pages):
    page = pages["reference/commands.md"]
    for command in app.registered_commands:
        assert f"\n## feint {command.name or command.callback.__name__}\n" in page
    assert "| `--eps VALUE` | required |" in get_section(page, "feint attack")
    assert "`--url VALUE`" in get_section(page, "feint data get")


def test_escape_text_escapes_markdown_outside_code_spans(generator):
    assert generator["escape_text"]("|w| in\n  [[a]], `x[0]`") == r"\|w\| in \[\[a\]\], `x[0]`"


@pytest.mark.parametrize("page_path", ROOT_PAGES, ids=lambda path: path.name)
def test_root_page_links_resolve(page_path):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page_path.read_text(encoding="utf-8")):
        target_path = ROOT / target if target else page_path
        assert target_path.exists(), target
        assert not anchor or anchor in list_anchors(target_path), f"{target}#{anchor}"
