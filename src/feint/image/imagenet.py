"""ImageNet-1k's synsets and class names."""

import functools
from collections import Counter

from feint.names import normalize_name


@functools.cache
def load_imagenet_classes() -> tuple[dict[str, int], list[str]]:
    """Return the class index of each synset, and the short name of each class."""
    from timm.data import ImageNetInfo  # importing timm takes seconds

    info = ImageNetInfo()
    synsets = info.label_names()
    names = [info.index_to_description(index).split(",")[0] for index in range(len(synsets))]
    counts = Counter(map(normalize_name, names))  # "crane" is both a bird and a machine
    names = [name if counts[normalize_name(name)] == 1 else f"{name} ({synsets[i]})" for i, name in enumerate(names)]
    return {synset: index for index, synset in enumerate(synsets)}, names
