import json

import pytest

import feint
from feint import registry


@pytest.mark.parametrize("kind", registry.REGISTRIES)
def test_every_component_loads_and_is_listed_with_its_summary(kind, cli):
    components, output = registry.REGISTRIES[kind], " ".join(cli("list").out.split())
    assert json.loads(cli("list", kind, "--json").out)[kind] == list(components)
    for name, registration in components.items():
        assert components.load_component(name.upper()) is registry.import_object(registration.reference)
        assert f"{name} {registration.summary}" in output


def test_plugin_cannot_replace_a_builtin_name(tmp_path, monkeypatch):
    metadata_directory = tmp_path / "extra-1.0.dist-info"
    metadata_directory.mkdir()
    (metadata_directory / "METADATA").write_text("Name: extra\nVersion: 1.0\nSummary: More functions\n")
    (metadata_directory / "entry_points.txt").write_text("[feint.test]\nLoad = json:dumps\nParse = json:loads\n")
    monkeypatch.syspath_prepend(tmp_path)
    components = registry.Registry("function", "feint.test", {"load": ("json:load", "")})
    assert [components.load_component(name) for name in components] == [json.load, json.loads]
    assert (components["parse"].summary, components["parse"].distribution) == ("More functions", "extra")


def test_load_component_rejects_an_import_path():
    with pytest.raises(feint.FeintError, match="json:loads"):
        registry.NETWORKS.load_component("json:loads")
