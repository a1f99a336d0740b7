"""Defenses: ways to train a model that is more robust to adversarial examples."""

from feint.defenses.base import Defense, TrainingContext
from feint.defenses.beat import BEAT
from feint.defenses.trades import TRADES

__all__ = ["BEAT", "TRADES", "Defense", "TrainingContext"]
