"""Universal adversarial perturbations: the built-in methods, and the classes and losses for writing another."""

from feint.universal.losses import cross_entropy, logit_margin, target_cross_entropy, target_logit_margin
from feint.universal.method import ByAdam, GeneratorUniversalAttack, TargetedMixin, UniversalAttack
from feint.universal.methods.aaa import AAA
from feint.universal.methods.cd_tap import CDTAP
from feint.universal.methods.class_wise import CDUAP, DTUAP
from feint.universal.methods.f_uap import FUAP
from feint.universal.methods.feint import Feint
from feint.universal.methods.gap import GAP, GMTUAP
from feint.universal.methods.gd_uap import FFF, GDUAP
from feint.universal.methods.gm_uap import GMUAP
from feint.universal.methods.jigsaw_uap import JigsawUAP
from feint.universal.methods.nag import NAG
from feint.universal.methods.pd_ua import PDUA
from feint.universal.methods.sga import SGA, SPGD
from feint.universal.methods.sv_uap import SVUAP
from feint.universal.methods.ttp import TTP
from feint.universal.methods.uap import UAP
from feint.universal.parameterizations import ParameterizationConfig
from feint.universal.perturbation import Perturbation
from feint.universal.samplers import Batch, BatchSampler
from feint.universal.state import FitState

__all__ = [
    "AAA",
    "CDTAP",
    "CDUAP",
    "DTUAP",
    "FFF",
    "FUAP",
    "GAP",
    "GDUAP",
    "GMTUAP",
    "GMUAP",
    "NAG",
    "PDUA",
    "SGA",
    "SPGD",
    "SVUAP",
    "TTP",
    "UAP",
    "Batch",
    "BatchSampler",
    "ByAdam",
    "Feint",
    "FitState",
    "GeneratorUniversalAttack",
    "JigsawUAP",
    "ParameterizationConfig",
    "Perturbation",
    "TargetedMixin",
    "UniversalAttack",
    "cross_entropy",
    "logit_margin",
    "target_cross_entropy",
    "target_logit_margin",
]
