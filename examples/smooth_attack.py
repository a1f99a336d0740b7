"""An attack of your own: MI-FGSM with its gradient smoothed over time. See smooth_study.toml."""

import torch.nn.functional as F

from feint.attacks import MIFGSM, Momentum, Recipe, Run, chain


class Smooth(MIFGSM):
    """MI-FGSM with a moving average of the gradient along time."""

    window: int = 5
    """The length of the moving average, in frames. It must be odd."""

    def recipe(self, run: Run) -> Recipe:
        def smooth_over_time(gradient):
            return F.avg_pool3d(gradient, (self.window, 1, 1), stride=1, padding=(self.window // 2, 0, 0))

        return Recipe(filter=chain(smooth_over_time, Momentum(self.momentum)))
