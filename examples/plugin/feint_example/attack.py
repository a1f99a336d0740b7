"""An attack on intermediate features: dispersion reduction (Lu et al., CVPR 2020)."""

from torch import Tensor

from feint.attacks import IterativeAttack, Recipe, Run


class Dispersion(IterativeAttack):
    """Minimizes the standard deviation of one layer's activations."""

    layer: str | None = None
    """The name of the layer. None selects the middle one."""

    def recipe(self, run: Run) -> Recipe:
        layers = run.find_feature_layers()
        layer = self.layer or layers[len(layers) // 2]

        def compute_objective(x: Tensor, indices: slice) -> Tensor:
            (features,) = run.extract_features(x, [layer])
            return -features.float().std((1, 2))  # one value per sample, which is maximized

        return Recipe(estimate=lambda x: run.gradient_of(compute_objective, x))
