"""How visible perturbations are, averaged over batches."""

from torch import Tensor

from feint.core.domain import Domain


class DistortionMeter:
    """Accumulates the means of a domain's distortion measures."""

    def __init__(self, domain: Domain) -> None:
        self.domain, self.sample_count = domain, 0
        self.totals: dict[str, float] = {}

    def add_batch(self, clean: Tensor, perturbed: Tensor) -> None:
        """Measure a batch of clean inputs and their perturbed versions."""
        self.sample_count += len(clean)
        for name, values in self.domain.measure_distortion(clean, perturbed).items():
            self.totals[name] = self.totals.get(name, 0) + float(values.double().sum())

    def compute_means(self) -> dict[str, float | str]:
        """Return each measure's mean over all samples, to five significant digits, and `eps_unit` if there is one."""
        means = {name: float(f"{total / self.sample_count:.5g}") for name, total in self.totals.items()}
        return {**means, **({"eps_unit": unit} if (unit := self.domain.budget_unit) else {})}
