"""The import path and the summary of every built-in component."""

Table = dict[str, tuple[str, str]]


def _add_package(package: str, table: Table) -> Table:
    return {name: (package + reference, summary) for name, (reference, summary) in table.items()}


NETWORKS = _add_package(
    "feint.skeleton.networks.",
    {
        "stgcn": ("stgcn:SPEC", "ST-GCN: spatial-temporal graph convolutions (Yan et al., 2018)"),
        "agcn": ("agcn:SPEC", "2s-AGCN: graph convolutions with an adaptive graph (Shi et al., 2019)"),
        "msg3d": ("msg3d:SPEC", "MS-G3D: multi-scale graph convolutions across space and time (Liu et al., 2020)"),
        "ctrgcn": ("ctrgcn:SPEC", "CTR-GCN: a refined graph for each channel (Chen et al., 2021)"),
        "frhead": ("frhead:SPEC", "FR-Head: CTR-GCN trained with a feature refinement loss (Zhou et al., 2023)"),
        "dgnn": ("dgnn:SPEC", "DGNN: a directed graph of joints and bones (Shi et al., 2019)"),
        "sttformer": ("sttformer:SPEC", "STTFormer: a transformer on tuples of frames (Qiu et al., 2022)"),
        "skateformer": ("skateformer:SPEC", "SkateFormer: a transformer on joint and frame windows (Do and Kim, 2024)"),
        "stgcnpp": ("stgcnpp:SPEC", "ST-GCN++: a learned graph and multi-branch temporal layers (Duan et al., 2022)"),
        "sgn": ("sgn:SPEC", "SGN: a small network with joint and frame embeddings (Zhang et al., 2020)"),
    },
)
ATTACKS = _add_package(
    "feint.attacks:",
    {
        "noise": ("Noise", "random signs that use the full budget: the control"),
        "ifgsm": ("IFGSM", "I-FGSM (BIM): PGD without a random start (Kurakin et al., 2017)"),
        "mifgsm": ("MIFGSM", "MI-FGSM: I-FGSM with momentum (Dong et al., 2018)"),
        "dim": ("DIM", "gradients through random input transforms (Xie et al., 2019)"),
        "mig": ("MIG", "momentum on integrated gradients (Ma et al., 2023)"),
        "smart": ("SMART", "adds a perceptual loss; skeletons only (Wang et al., 2021)"),
        "ciasa": ("CIASA", "a discriminator and fixed bone lengths; skeletons only (Liu et al., 2022)"),
        "ens": ("ENS", "MI-FGSM on an ensemble's mean logits (Dong et al., 2018)"),
        "svre": ("SVRE", "a variance-reduced ensemble attack (Xiong et al., 2022)"),
        "ba": ("BA", "networks sampled around a fine-tuned surrogate (Li et al., 2023)"),
        "tasar": ("TASAR", "Bayesian heads and motion gradients (Diao et al., 2025)"),
        "feint": ("Feint", "Feint's transfer attack: noisy gradients, band-pass filtered on skeletons"),
    },
)
UNIVERSAL = _add_package(
    "feint.universal:",
    {
        "uap": ("UAP", "accumulates DeepFool steps (Moosavi-Dezfooli et al., 2017)"),
        "sv-uap": ("SVUAP", "a singular vector of an early layer's Jacobian (Khrulkov and Oseledets, 2018)"),
        "dt-uap": ("DTUAP", "sends source classes to a target and preserves the others (Benz et al., 2020)"),
        "cd-uap": ("CDUAP", "attacks source classes and preserves the others (Zhang et al., 2020)"),
        "fff": ("FFF", "data-free: maximizes mean activations (Mopuri et al., 2017)"),
        "gd-uap": ("GDUAP", "data-free: maximizes activation energy (Mopuri et al., 2018)"),
        "pd-ua": ("PDUA", "data-free: activation energy under dropout, from a texture (Liu et al., 2019)"),
        "f-uap": ("FUAP", "a logit margin loss (Zhang et al., 2020)"),
        "jigsaw-uap": ("JigsawUAP", "data-free: cosine of the logits on synthetic jigsaws (Zhang et al., 2021)"),
        "gap": ("GAP", "a generator that reads a fixed pattern or the input (Poursaeed et al., 2018)"),
        "gm-uap": ("GMUAP", "a dense generator that reads noise (Hayes and Danezis, 2018)"),
        "nag": ("NAG", "a generator of diverse perturbations (Mopuri et al., 2018)"),
        "gm-tuap": ("GMTUAP", "GAP with a first-layer energy loss (Hashemi et al., 2020)"),
        "aaa": ("AAA", "data-free: NAG on class impressions (Mopuri et al., 2018)"),
        "cd-tap": ("CDTAP", "an input-dependent generator with a relativistic loss (Naseer et al., 2019)"),
        "ttp": ("TTP", "a targeted, input-dependent generator that matches logits (Naseer et al., 2021)"),
        "spgd": ("SPGD", "stochastic PGD on a clipped cross-entropy (Shafahi et al., 2020)"),
        "sga": ("SGA", "SPGD with gradient aggregation (Liu et al., 2023)"),
        "feint": ("Feint", "Feint's universal method: cosine of the logits under random shifts"),
    },
)
DEFENSES = _add_package(
    "feint.defenses:",
    {
        "trades": ("TRADES", "adversarial training with a KL divergence penalty (Zhang et al., 2019)"),
        "beat": ("BEAT", "Bayesian energy-based heads on a trained network (Wang et al., 2023)"),
    },
)
READERS = _add_package(  # in the order in which they are tried on a path, after any plug-ins
    "feint.",
    {
        "utd-mhad": ("skeleton.readers.kinect:UTD_MHAD", "UTD-MHAD's skeleton .mat files"),
        "nw-ucla": ("skeleton.readers.kinect:NW_UCLA", "NW-UCLA's JSON files"),
        "asf-amc": ("skeleton.readers.amc:ACCLAIM", "ASF/AMC motion capture: HDM05, or class directories"),
        "bvh": ("skeleton.readers.bvh:BVH", "BVH motion capture in class directories"),
        "ntu": ("skeleton.readers.ntu:NTU", "NTU RGB+D 60 and 120 .skeleton files, loose or zipped"),
        "agcn-npy": ("skeleton.readers.gcn_arrays:AGCN", "ST-GCN's and 2s-AGCN's .npy arrays with their labels"),
        "robustbenchhar": ("skeleton.readers.robustbenchhar:ROBUSTBENCHHAR", "RobustBenchHAR's .npz archives"),
        "ctrgcn-npz": ("skeleton.readers.gcn_arrays:CTRGCN", "CTR-GCN's .npz archives, such as NTU60_CS.npz"),
        "image-array": ("loading.image_arrays:IMAGE_ARRAY", "images in .npy or .npz arrays"),
        "npz": ("skeleton.readers.npz:NPZ", "your own keypoint arrays in an .npz file"),
        "transfer-adv-data": ("skeleton.readers.robustbenchhar:SAVED_ATTACK", "RobustBenchHAR's transfer_adv_data.pt"),
        "pyskl": ("skeleton.readers.pyskl:PYSKL", "pyskl or MMAction2 keypoint pickles, 2-D or 3-D"),
        "openpose": ("skeleton.readers.frame_files:OPENPOSE", "OpenPose's JSON files, one for each frame"),
        "kinetics-skeleton": ("skeleton.readers.json_clips:KINETICS", "Kinetics-skeleton's JSON clips and label files"),
        "mmskeleton": ("skeleton.readers.json_clips:MMSKELETON", "mmskeleton's JSON clips"),
        "mmpose": ("skeleton.readers.json_clips:MMPOSE", "MMPose's JSON predictions for videos"),
        "yolo-pose": ("skeleton.readers.frame_files:YOLO_POSE", "YOLO-pose's text files, one for each frame"),
        "npy-clips": ("skeleton.readers.npy_clips:NPY_CLIPS", "one .npy array for each clip, in class directories"),
        "keypoint-csv": (
            "skeleton.readers.tables:KEYPOINT_CSV",
            "MediaPipe and other tables with a row for each frame",
        ),
        "image-folder": ("image.readers:IMAGE_FOLDER", "images in class directories, or in one flat directory"),
        "image-csv": ("image.readers:IMAGE_CSV", "a table of image files, labels and splits"),
    },
)
MODEL_LOADERS: Table = {
    "timm": ("feint.image.timm_models:load_timm", "timm:NAME, a pretrained image classifier with its normalization"),
}
DOMAINS: Table = {
    "skeleton": ("feint.skeleton.domain:SkeletonDomain", "clips of shape (N, 3, frames, joints, persons)"),
    "image": ("feint.image.domain:ImageDomain", "RGB images of shape (N, 3, height, width), in [0, 1]"),
}
