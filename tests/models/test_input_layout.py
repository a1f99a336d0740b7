import pytest
import torch

import feint
from feint.models.input_layout import InputLayout, list_layouts


@pytest.fixture
def domain(data):
    return data.domain.replace(persons=2)


@pytest.mark.parametrize("text", ["N,T,M*V*C", "(N, T, M*V*C)", "nt(mvc)", "NTM*V*C", "N,T,(MVC)", "[N,T,MVC]"])
def test_layout_notations_give_the_same_rearrangement(text, domain):
    x = torch.randn(2, *domain.shape)
    layout = InputLayout.from_text(text, domain)
    assert str(layout) == "N,T,M*V*C"
    assert torch.equal(layout.rearrange_inputs(x), torch.einsum("nctvm->ntmvc", x).flatten(2))


@pytest.mark.parametrize("text", ["", "NTVVCM", "TVCM", "NHWC", "N*M,C,T,V", "N,,CTVM", "NT(VCM", "NGTVM", "NTVC"])
def test_invalid_layout_is_rejected(text, domain):
    with pytest.raises(feint.FeintError, match="input layout"):
        InputLayout.from_text(text, domain)


def test_candidate_layouts_survive_a_round_trip_through_text(data, domain):
    for each in (data.domain, domain, feint.ImageDomain(size=8)):
        assert all(InputLayout.from_text(str(layout), each) == layout for layout in list_layouts(each))


def test_grayscale_layout_computes_luma():
    x = torch.eye(3).view(3, 3, 1, 1).expand(3, 3, 4, 4)
    gray = InputLayout.from_text("NHWG", feint.ImageDomain(size=4)).rearrange_inputs(x)
    assert gray.shape == (3, 4, 4, 1)
    assert gray[:, 0, 0, 0].tolist() == pytest.approx([0.299, 0.587, 0.114])
