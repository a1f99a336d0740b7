"""Feint measures how well adversarial perturbations made on one classifier fool others, and how much defenses help.

Names are imported on first use, so that the command starts at once.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.4.0"

_SUBPACKAGES = ("attacks", "defenses", "universal")
_MODULES_BY_NAME = {
    "BackboneConfig": "skeleton.networks.backbone",
    "Classifier": "models.classifier",
    "Clip": "skeleton.readers.base",
    "DataOptions": "skeleton.readers.base",
    "Dataset": "core.dataset",
    "Domain": "core.domain",
    "FeintError": "errors",
    "ImageDomain": "image.domain",
    "L2": "core.budget",
    "Layout": "skeleton.layout",
    "Linf": "core.budget",
    "NetworkSpec": "skeleton.networks.spec",
    "Predictor": "models.base",
    "RawDataset": "skeleton.readers.base",
    "ReadRequest": "core.reader",
    "Reader": "core.reader",
    "SkeletonDomain": "skeleton.domain",
    "Split": "core.dataset",
    "evaluate": "workflows.evaluate",
    "import_model": "loading.checkpoints",
    "export": "workflows.export",
    "label_files": "skeleton.readers.directories",
    "load_dataset": "loading.datasets",
    "load_model": "loading.models",
    "load_perturbation": "loading.perturbations",
    "make_skeleton_reader": "skeleton.readers.factory",
    "random_targets": "core.criterion",
    "save_model": "loading.models",
    "showing_progress": "progress",
    "train": "workflows.train",
    "tune_allocator": "runtime.allocator",
}

if TYPE_CHECKING:
    from feint import attacks as attacks
    from feint import defenses as defenses
    from feint import universal as universal
    from feint.core.budget import L2 as L2
    from feint.core.budget import Linf as Linf
    from feint.core.criterion import random_targets as random_targets
    from feint.core.dataset import Dataset as Dataset
    from feint.core.dataset import Split as Split
    from feint.core.domain import Domain as Domain
    from feint.core.reader import Reader as Reader
    from feint.core.reader import ReadRequest as ReadRequest
    from feint.errors import FeintError as FeintError
    from feint.image.domain import ImageDomain as ImageDomain
    from feint.loading.checkpoints import import_model as import_model
    from feint.loading.datasets import load_dataset as load_dataset
    from feint.loading.models import load_model as load_model
    from feint.loading.models import save_model as save_model
    from feint.loading.perturbations import load_perturbation as load_perturbation
    from feint.models.base import Predictor as Predictor
    from feint.models.classifier import Classifier as Classifier
    from feint.progress import showing_progress as showing_progress
    from feint.runtime.allocator import tune_allocator as tune_allocator
    from feint.skeleton.domain import SkeletonDomain as SkeletonDomain
    from feint.skeleton.layout import Layout as Layout
    from feint.skeleton.networks.backbone import BackboneConfig as BackboneConfig
    from feint.skeleton.networks.spec import NetworkSpec as NetworkSpec
    from feint.skeleton.readers.base import Clip as Clip
    from feint.skeleton.readers.base import DataOptions as DataOptions
    from feint.skeleton.readers.base import RawDataset as RawDataset
    from feint.skeleton.readers.directories import label_files as label_files
    from feint.skeleton.readers.factory import make_skeleton_reader as make_skeleton_reader
    from feint.workflows.evaluate import evaluate as evaluate
    from feint.workflows.export import export as export
    from feint.workflows.train import train as train


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return importlib.import_module(f"feint.{name}")
    if name in _MODULES_BY_NAME:
        return getattr(importlib.import_module(f"feint.{_MODULES_BY_NAME[name]}"), name)
    raise AttributeError(f"module 'feint' has no attribute '{name}'")


def __dir__() -> list[str]:
    return [*_SUBPACKAGES, *_MODULES_BY_NAME]
