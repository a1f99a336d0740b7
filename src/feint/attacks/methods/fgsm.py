"""The two baselines on which the other attacks build."""

from pydantic import Field

from feint.attacks.components import Momentum
from feint.attacks.loop import IterativeAttack
from feint.attacks.state import Recipe, Run


class IFGSM(IterativeAttack):
    """Iterative FGSM: PGD without a random start.

    Kurakin, Goodfellow and Bengio, "Adversarial examples in the physical world", 2017.
    """

    def recipe(self, run: Run) -> Recipe:
        return Recipe()


class MIFGSM(IterativeAttack):
    """Iterative FGSM with momentum.

    Dong et al., "Boosting adversarial attacks with momentum", CVPR 2018.
    """

    momentum: float = Field(default=1.0, ge=0, le=1)
    """The decay factor of the accumulated gradient; 0 disables momentum."""

    def recipe(self, run: Run) -> Recipe:
        return Recipe(filter=Momentum(self.momentum, run.element_counts))
