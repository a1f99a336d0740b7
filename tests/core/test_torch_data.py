import pytest
import torch
from support.universal import make_quick_method
from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset, SubsetRandomSampler, TensorDataset

import feint
from feint.attacks import BA

X, Y = torch.arange(200.0).view(100, 2), torch.arange(100) % 3


class Items(Dataset):
    def __init__(self, make_item):
        self.make_item, self.read_count = make_item, 0

    def __len__(self):
        return len(X)

    def __getitem__(self, index):
        self.read_count += 1
        return self.make_item(index)


class Stream(IterableDataset):
    def __iter__(self):
        return zip(X, Y, strict=True)


@pytest.mark.parametrize(
    "data",
    [
        TensorDataset(X, Y),
        Items(lambda index: (X[index].double().numpy(), int(Y[index]), "name")),
        Items(lambda index: {"image": X[index], "label": Y[index, None]}),
        Stream(),
        DataLoader(Stream(), 7),
        DataLoader(TensorDataset(X, Y), 7, shuffle=True, drop_last=True),
        DataLoader(range(100), 7, collate_fn=lambda indices: (X[indices], Y[indices])),
    ],
)
def test_split_of_torch_data_has_its_samples(data):
    samples = feint.Split.of(data)
    assert torch.equal(samples.x, X)
    assert torch.equal(samples.y, Y)
    assert samples[:0].x.shape == (0, 2)


def test_split_of_loader_has_only_the_samples_of_its_sampler():
    loader = DataLoader(TensorDataset(X, Y), 2, sampler=SubsetRandomSampler([9, 2, 5]))
    assert torch.equal(feint.Split.of(loader).x, X[[2, 5, 9]])


def test_split_reads_few_items_if_labels_are_absent_or_listed():
    unlabeled, listed = Items(lambda index: X[index]), Items(lambda index: (X[index], Y[index]))
    listed.targets, listed.target_transform = Y.tolist(), None
    assert not feint.Split.of(unlabeled).is_labeled
    assert torch.equal(feint.Split.of(Subset(listed, range(1, 99))).y, Y[1:99])
    assert max(unlabeled.read_count, listed.read_count) < 10


def test_fingerprint_depends_on_every_value():
    changed = X.clone()
    changed[77, 1] += 1
    first, second, third = (feint.Split.of(TensorDataset(x, Y)).fingerprint for x in (X, X.clone(), changed))
    assert first == second != third


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("data/", "got str"),
        (TensorDataset(X[:0]), "at least 1 sample"),
        (TensorDataset(X.byte()), "torch.uint8"),
        (TensorDataset(X, X), "one class index"),
        (Items(lambda index: torch.zeros(index + 1)), "of one shape"),
    ],
)
def test_split_of_invalid_data_raises(data, message):
    with pytest.raises(feint.FeintError, match=message):
        feint.Split.of(data)


def test_fit_on_a_loader_equals_fit_on_a_split(mlp, clips):
    loader, samples, budget = (
        DataLoader(TensorDataset(*clips), 2, shuffle=True),
        feint.Split.of(*clips),
        feint.Linf(0.1),
    )
    method, attack = make_quick_method("f-uap"), BA(steps=1, draws=1, epochs=1)
    assert torch.equal(*(method.fit(mlp, data, budget, selection=data).delta for data in (loader, samples)))
    assert torch.equal(*(attack.fit(mlp, data)(mlp, *clips, budget) for data in (loader, samples)))
