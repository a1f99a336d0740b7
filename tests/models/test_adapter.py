from types import SimpleNamespace

import pytest
import torch
from support import WrappedModule, build_convnet, wrap_model
from support.user_models import FrameModel, RecurrentModel, flatten_frames, train_frame_model
from torch import nn

import feint
from feint.models.adapter import AdapterBuilder


def test_module_in_feints_order_is_not_wrapped(mlp):
    for input_layout in ("auto", "NCTVM"):
        assert feint.Classifier(mlp.module, mlp.domain, input_layout=input_layout).module is mlp.module


@pytest.mark.parametrize(("batch_first", "input_layout"), [(True, "N,T,V*C"), (False, "T,N,V*C")])
def test_recurrent_module_gives_its_own_logits_and_is_attacked(batch_first, input_layout, data, clips):
    module, (x, y) = RecurrentModel(batch_first), clips
    model = feint.Classifier(module, data.domain, input_layout=input_layout)
    assert torch.allclose(model(x), module(flatten_frames(x).transpose(0, int(not batch_first))))
    adversarial = feint.attacks.IFGSM(steps=2)(model, x, y, feint.Linf(0.02))
    assert nn.functional.cross_entropy(model(adversarial), y) > nn.functional.cross_entropy(model(x), y)


def test_ambiguous_layouts_are_listed(data):
    with pytest.raises(feint.FeintError, match=r"several input layouts: 'N,T,C\*V', 'N,T,V\*C'\."):
        feint.Classifier(RecurrentModel(), data.domain)


def test_labeled_samples_decide_the_layout_only_beyond_doubt(data):
    trained = train_frame_model(data.train)
    adapter = AdapterBuilder(trained, data.domain, class_count=8, samples=data.test).adapt_module()
    assert (str(adapter.layout), adapter.output_key) == ("N,T,V*C", "1")
    for module, samples in [(FrameModel(), data.test), (trained, data.test.sample(6))]:
        with pytest.raises(feint.FeintError, match="several input layouts"):
            AdapterBuilder(module, data.domain, class_count=8, samples=samples).adapt_module()


def test_only_fitting_layout_is_inferred_and_noted(convnet, images):
    module = WrappedModule(convnet.module, before=lambda x: x.permute(0, 3, 1, 2))
    model = feint.Classifier(module, convnet.domain)
    assert torch.allclose(model(images[0]), convnet(images[0]), atol=1e-5)
    assert "NHWC" in model.notes[0]


@pytest.mark.parametrize("input_layout", ["auto", "NCHW"])
def test_one_channel_module_gets_gray_images(input_layout):
    module, gray = nn.Sequential(nn.Conv2d(1, 2, 8), nn.Flatten()), torch.rand(3, 1, 8, 8)
    model = feint.Classifier(module, feint.ImageDomain(size=8), input_layout=input_layout)
    assert torch.allclose(model(gray.expand(3, 3, 8, 8)), module(gray), atol=1e-5)


def test_given_layout_that_fails_is_rejected(data):
    with pytest.raises(feint.FeintError, match=r"fails on inputs of shape \(2, 20, 48\)"):
        feint.Classifier(RecurrentModel(), data.domain, input_layout="N,V,T*C")


def test_fingerprint_and_cache_key_cover_the_layout(data):
    models = [feint.Classifier(RecurrentModel(), data.domain, input_layout=text) for text in ("NT(VC)", "NT(CV)") * 2]
    assert len({model.fingerprint for model in models}) == len({model.cache_key for model in models}) == 2


@pytest.mark.parametrize(
    "wrap_logits",
    [
        lambda logits: {"auxiliary": -logits, "logits": logits},
        lambda logits: (logits, logits.repeat(1, 2)),
        lambda logits: (logits.sum(), [logits.argmax(1), logits]),
        lambda logits: SimpleNamespace(logits=logits),
        lambda logits: logits[..., None, None],
    ],
)
def test_logits_are_found_in_a_structured_output(wrap_logits, mlp, clips):
    assert torch.equal(wrap_model(mlp, after=wrap_logits).predict_logits(clips[0]), mlp.predict_logits(clips[0]))


def test_features_before_logits_need_the_class_count(data, clips):
    with pytest.raises(feint.FeintError, match="several outputs"):
        feint.Classifier(FrameModel(), data.domain, input_layout="N,T,V*C")
    model = feint.Classifier(FrameModel(), data.domain, input_layout="N,T,V*C", class_names=data.class_names)
    assert torch.equal(model(clips[0]), FrameModel()(flatten_frames(clips[0]))[1])


@pytest.mark.parametrize("convert", [lambda z: z, torch.squeeze, torch.sigmoid])
@pytest.mark.parametrize("count", [1, 5])
def test_single_output_gives_the_sigmoid_as_the_probability_of_class_1(convert, count, convnet, images):
    module, x = build_convnet(classes=1), images[0][:count]
    model = feint.Classifier(WrappedModule(module, after=convert), convnet.domain)
    assert torch.allclose(model(x).softmax(1)[:, 1:], module(x).sigmoid(), atol=1e-5)
