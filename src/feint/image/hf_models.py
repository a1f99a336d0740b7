"""Image classifiers of Hugging Face Transformers, with their input normalization included."""

import os
from typing import Any
from unittest import mock

from PIL import Image
from torch import Tensor

from feint.errors import FeintError, summarize_exception
from feint.image.domain import ImageDomain
from feint.image.imagenet import load_imagenet_classes
from feint.image.normalization import NormalizedModel
from feint.models.classifier import Classifier
from feint.storage.hashing import hash_json

PROBE_IMAGE_SIZE = 224
UNHASHED_CONFIG_KEYS = ("transformers_version", "_name_or_path")


class _TransformersModel(NormalizedModel):
    is_bgr = False

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.flip(1) if self.is_bgr else x).logits  # type: ignore[attr-defined]


# Without this, Transformers asks a web service to convert pickled weights, and loads the unreviewed result.
@mock.patch.dict(os.environ, DISABLE_SAFETENSORS_CONVERSION="1")
def load_hf(name: str) -> Classifier:
    """Load an image classifier from the Hugging Face Hub or a local directory.

    Only safetensors weights are read, and no code from the repository is run.

    Raises:
        FeintError: If the `hf` extra is missing, the model cannot be loaded in that way, or it has no trained head.
    """
    try:
        import transformers
    except ImportError:
        raise FeintError(
            f"hf:{name} needs Transformers. Install Feint with its 'hf' extra: pip install '.[hf]'."
        ) from None
    logging = transformers.utils.logging
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()  # its report of missing weights would precede the error below
    try:
        # A config may name an attention kernel to download and run, so the implementation is fixed.
        model, report = transformers.AutoModelForImageClassification.from_pretrained(
            name, trust_remote_code=False, use_safetensors=True, attn_implementation="eager", output_loading_info=True
        )
        if missing := sorted(report["missing_keys"]):
            raise FeintError(
                f"hf:{name} has no trained classifier head: its weights lack '{missing[0]}'. Choose a model that is "
                "fine-tuned for image classification."
            )
        processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        module, size = _wrap_model(model.float(), processor, name)
    except FeintError:
        raise
    except Exception as error:  # the hub's client raises many kinds
        raise FeintError(
            f"Cannot load hf:{name} as an image classifier with safetensors weights and no code of its own: "
            f"{summarize_exception(error)}"
        ) from error
    finally:
        logging.set_verbosity(verbosity)
    config = {key: str(value) for key, value in model.config.to_diff_dict().items() if key not in UNHASHED_CONFIG_KEYS}
    labels = [model.config.id2label[index] for index in range(model.config.num_labels)]
    metadata = {"source": f"hf:{hash_json(config, module.is_bgr)}"}
    return Classifier(module.eval(), ImageDomain(size=size), class_names=_list_class_names(labels), metadata=metadata)


def _wrap_model(model: Any, processor: Any, name: str) -> tuple[_TransformersModel, int]:
    """Measure the processor's size and normalization on uniform images, since its options differ between models."""
    images = [Image.new("RGB", (PROBE_IMAGE_SIZE,) * 2, color) for color in ("black", "white", "red")]
    pixels = processor(images=images, return_tensors="pt")["pixel_values"]
    if pixels.ndim != 4 or pixels.shape[1:3] != (3, pixels.shape[3]):
        raise FeintError(f"Expected hf:{name} to take square RGB images, got the shape {tuple(pixels.shape[1:])}.")
    size = pixels.shape[3]
    black, white, red = pixels[:, :, size // 2, size // 2].float()
    module = _TransformersModel(model, (black / (black - white)).tolist(), (1 / (white - black)).tolist())
    module.is_bgr = int((red - black).abs().argmax()) == 2
    return module, size


def _list_class_names(labels: list[str]) -> list[str] | None:
    """Give ImageNet-1k's classes the names that match synset directories; return None for placeholder labels."""
    if len(labels) == 1 or labels == [f"LABEL_{index}" for index in range(len(labels))]:
        return None
    if len(labels) in (1000, 1001) and labels[-1000].startswith("tench") and labels[-1].startswith("toilet tissue"):
        return [*labels[:-1000], *load_imagenet_classes()[1]]  # some models have a first class "background"
    return labels
