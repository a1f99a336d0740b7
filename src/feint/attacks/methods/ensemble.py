"""Attacks on an ensemble of surrogates."""

from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor

from feint.attacks.components import Momentum
from feint.attacks.methods.fgsm import MIFGSM
from feint.attacks.state import Recipe, Run
from feint.runtime.rng import make_generator


class ENS(MIFGSM):
    """MI-FGSM on the members' mean logits (Dong et al., CVPR 2018, equation 8)."""

    takes_ensemble: ClassVar[bool] = True


class SVRE(ENS):
    """Xiong et al., "Stochastic variance reduced ensemble adversarial attack", CVPR 2022, algorithm 1."""

    inner_steps: int = Field(default=4, ge=1)
    """The number of inner steps per ensemble member in each outer step."""

    def estimate_gradient_passes(self, member_count: int) -> int:
        return self.steps * ((2 + self.inner_steps) * member_count - 1)

    def recipe(self, run: Run) -> Recipe:
        def estimate_gradient(x: Tensor) -> Tensor:
            ensemble_gradient, anchor_gradients = run.gradient(x), {}
            inner_x, momentum = x, Momentum(self.momentum, run.element_counts)
            member_count = len(run.models)
            generator = make_generator(self.seed, run.step)
            member_indices = torch.randint(member_count, (self.inner_steps * member_count,), generator=generator)
            for index in member_indices.tolist():
                member = [run.models[index]]
                if index not in anchor_gradients:
                    anchor_gradients[index] = run.gradient(x, member)
                correction = 0 if inner_x is x else run.gradient(inner_x, member) - anchor_gradients[index]
                direction = momentum(ensemble_gradient + correction)
                inner_x = run.apply_step_rule(inner_x, direction)
            return direction

        return Recipe(estimate=estimate_gradient, filter=Momentum(self.momentum, run.element_counts))
