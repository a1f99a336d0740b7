"""Preprocessing as data: the description of a pipeline, and those of published checkpoints and of Feint."""

from typing import Literal

from pydantic import Field

from feint import limits
from feint.config import Config

Preparation = Literal["clip", "frame", "paper"]
Sampling = Literal["pad", "pad-or-centers", "loop-or-centers", "floor", "resize", "interpolate", "loop-persons"]


class Pipeline(Config):
    """How a raw clip of any length and person count becomes a network's input. The steps run in the fields' order."""

    display_name = "pipeline"

    name: str
    """What messages call the pipeline."""
    frames: int = Field(ge=1, le=limits.MAX_FRAMES)
    """The number of frames of the output."""
    persons: int = Field(ge=1, le=limits.MAX_BODIES)
    """The number of persons of the output. Absent persons are zeros."""
    person_order: Literal["stored", "frame-count", "confidence", "interleaved"] = "stored"
    """Which persons come first: as `stored`; those present in the most frames; in each frame, those of the greatest
    summed confidence; or the first two `interleaved` as successive frames of one person."""
    kept_frames: Literal["all", "occupied", "first-person"] = "occupied"
    """The frames that count: `all` before the padding, those `occupied` by anyone, or those of the first person."""
    sampling: Sampling
    """How L frames become `frames`. `pad` appends zeros, and takes evenly spaced frames of a longer clip.
    `pad-or-centers` and `loop-or-centers` pad or loop a shorter clip, and take the centers of equal parts of a longer
    one. `floor` rounds evenly spaced positions down. `resize` drops L // 40 frames at each end and interpolates with
    half-sample centers. `interpolate` keeps both ends, and does not blend with a missing joint. `loop-persons` loops
    each person's frames up to 300, and takes evenly spaced ones."""
    normalization: Literal["none", "first-pose", "clip", "frame", "extent", "image"] = "none"
    """What is subtracted: the first person's origin joint in their first raw frame (`first-pose`), in the first
    sampled frame that has it (`clip`), or in each `frame`. `extent` maps each axis of the clip to [-1, 1]. `image`
    subtracts the image's center, in fractions of its width and height."""
    image_scale: tuple[float, float] = (1.0, 1.0)
    """The factors on x and y after the `image` normalization."""
    min_confidence: float | None = None
    """The `image` normalization zeroes the coordinates of joints with at most this confidence. With None, it zeroes
    only those of absent persons."""
    is_rotated: bool = False
    """Whether the first pose's `upright` joints are turned onto +z, and then its `across` joints onto +x."""

    @classmethod
    def from_preparation(cls, preparation: Preparation, frame_count: int, person_count: int) -> "Pipeline":
        """Return the pipeline of one of Feint's own preparations."""
        return cls(
            name=preparation,
            frames=frame_count,
            persons=person_count,
            sampling="loop-persons" if preparation == "paper" else "interpolate",
            normalization="clip" if preparation == "clip" else "frame",
            is_rotated=preparation == "paper",
        )


_STGCN = Pipeline(name="stgcn-ntu", frames=300, persons=2, kept_frames="all", sampling="pad")
_KINETICS = _STGCN.replace(name="stgcn-kinetics", person_order="confidence", normalization="image", min_confidence=0)
_MMACTION2 = Pipeline(
    name="mmaction2-2d",
    frames=100,
    persons=2,
    kept_frames="all",
    sampling="loop-or-centers",
    normalization="image",
    image_scale=(2, 2),
)

PIPELINES = {
    pipeline.name: pipeline
    for pipeline in (
        _STGCN,
        Pipeline.from_preparation("paper", 300, 2).replace(name="agcn-ntu"),
        Pipeline(name="ctrgcn-ntu", frames=64, persons=2, sampling="resize", normalization="first-pose"),
        Pipeline(name="ctrgcn-nw-ucla", frames=52, persons=1, sampling="floor", normalization="extent"),
        _KINETICS,
        _KINETICS.replace(name="agcn-kinetics", image_scale=(1, -1)),
        Pipeline(
            name="pyskl-3d",
            frames=100,
            persons=2,
            person_order="frame-count",
            kept_frames="first-person",
            sampling="loop-or-centers",
            normalization="first-pose",
            is_rotated=True,
        ),
        _MMACTION2.replace(name="pyskl-2d", min_confidence=0.01),
        _MMACTION2,
        Pipeline(
            name="sgn",
            frames=20,
            persons=1,
            person_order="interleaved",
            sampling="pad-or-centers",
            normalization="first-pose",
        ),
    )
}
"""The pipelines of published checkpoints, by name. Fixed frame choices replace their owners' random sampling."""
