"""Per-sample attacks, and the interface for writing one: a subclass of `IterativeAttack` returns a `Recipe`."""

from feint.attacks.base import Attack, AttackResult
from feint.attacks.components import Momentum, chain
from feint.attacks.loop import IterativeAttack
from feint.attacks.methods.ba import BA
from feint.attacks.methods.ciasa import CIASA
from feint.attacks.methods.dim import DIM
from feint.attacks.methods.ensemble import ENS, SVRE
from feint.attacks.methods.feint import Feint
from feint.attacks.methods.fgsm import IFGSM, MIFGSM
from feint.attacks.methods.mig import MIG
from feint.attacks.methods.noise import Noise
from feint.attacks.methods.smart import SMART
from feint.attacks.methods.tasar import TASAR
from feint.attacks.state import Recipe, Run
from feint.core.criterion import Criterion
from feint.core.losses import attack_cross_entropy, attack_margin

__all__ = [
    "BA",
    "CIASA",
    "DIM",
    "ENS",
    "IFGSM",
    "MIFGSM",
    "MIG",
    "SMART",
    "SVRE",
    "TASAR",
    "Attack",
    "AttackResult",
    "Criterion",
    "Feint",
    "IterativeAttack",
    "Momentum",
    "Noise",
    "Recipe",
    "Run",
    "attack_cross_entropy",
    "attack_margin",
    "chain",
]
