"""Drawing a sample of an attack file, or a universal perturbation."""

from pathlib import Path

from feint.errors import FeintError
from feint.evaluation.attack_file import AttackFile, is_attack_file
from feint.loading.datasets import load_dataset
from feint.loading.perturbations import load_perturbation


def draw_file(path: Path, index: int = 0, data_path: Path | None = None) -> bytes:
    """Return a PNG or GIF image of a clean sample beside its adversarial example, or of a perturbation alone.

    Args:
        path: An attack file or a universal perturbation.
        index: Which sample to draw.
        data_path: A data set whose test sample gets the universal perturbation.

    Raises:
        FeintError: If there is no such sample.
    """
    if is_attack_file(path):
        file = AttackFile.load(path)
        domain, (clean, perturbed) = file.domain, file.read_pair(index)
    else:
        perturbation = load_perturbation(path)
        domain = perturbation.domain
        if data_path is None:
            return domain.draw_perturbation(perturbation.delta)
        clean = load_dataset(data_path, like=domain).test[index : index + 1].x
        perturbed = perturbation(clean) if len(clean) else clean
    if not len(clean):
        raise FeintError(f"There is no sample with index {index}. Indices start at 0.")
    return domain.draw_example(clean[0], perturbed[0])
