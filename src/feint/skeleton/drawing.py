"""Stick-figure animations of skeleton clips."""

import io

import numpy as np
from PIL import Image, ImageDraw

from feint.skeleton.layout import COCO, Layout

PANEL_SIZE = 280  # pixels
OVERSAMPLING = 2
MAX_FRAME_COUNT = 120
PANEL_COLORS = {"clean": "#2563a8", "perturbed": "#c8402f"}


def draw_animation(clips: np.ndarray, is_present: np.ndarray, layout: Layout, is_image: bool = False) -> bytes:
    """Return a GIF of a clean clip beside its adversarial example, both at the same scale.

    Args:
        clips: The (2, coordinates, frames, joints, persons) positions of the clean and the adversarial clip.
        is_present: The (frames, joints, persons) mask of the joints to draw. If it is all false, every joint is drawn.
        layout: The joint graph.
        is_image: Whether x and y are image coordinates, which are drawn as they are.
    """
    is_present = is_present | (not is_present.any())
    points = np.moveaxis(clips[:, :2], 1, -1) if is_image else _project_front_view(clips, is_present, layout)
    visible = points[0][is_present]
    center, extent = (visible.max(0) + visible.min(0)) / 2, max(np.ptp(visible, axis=0).max(), 1e-9)
    size = PANEL_SIZE * OVERSAMPLING
    points = ((points - center) / extent * 0.8 * size + size / 2).clip(-size, 2 * size)
    images = []
    for frame in range(0, len(is_present), -(-len(is_present) // MAX_FRAME_COUNT)):
        image = Image.new("RGB", (2 * size, size), "white")
        canvas = ImageDraw.Draw(image)
        for panel, (label, color) in enumerate(PANEL_COLORS.items()):
            canvas.text((panel * size + 16, 12), label, color, font_size=14 * OVERSAMPLING)
            for person in np.flatnonzero(is_present[frame].any(0)):
                joints = points[panel, frame, :, person] + (panel * size, 0)
                is_drawn = is_present[frame, :, person]
                for child, parent in layout.edges:
                    if is_drawn[child] and is_drawn[parent]:
                        canvas.line([*joints[child], *joints[parent]], color, 2 * OVERSAMPLING)
                for joint in joints[is_drawn]:
                    canvas.circle(tuple(joint), 3 * OVERSAMPLING, color)
        images.append(image.reduce(OVERSAMPLING).quantize(32, Image.Quantize.FASTOCTREE))
    buffer = io.BytesIO()
    images[0].save(buffer, "GIF", save_all=True, append_images=images[1:], duration=60, loop=0)
    return buffer.getvalue()


def _project_front_view(clips: np.ndarray, is_present: np.ndarray, layout: Layout) -> np.ndarray:
    """Map (clips, coordinates, T, V, P) to screen coordinates, (clips, T, V, P, 2), with the body upright."""
    pose = clips[0, :, is_present[..., 0].sum(1).argmax(), :, 0]
    if layout.upright is None:
        vertical_axis = int(np.ptp(pose, axis=1).argmax())
        sign = -1.0 if layout == COCO else 1.0  # image rows increase downward
    else:
        spine = pose[:, layout.upright[1]] - pose[:, layout.upright[0]]
        vertical_axis = int(np.abs(spine).argmax())
        sign = float(np.sign(spine[vertical_axis])) or 1.0
    horizontal_axis = max(
        (axis for axis in range(len(pose)) if axis != vertical_axis), key=lambda axis: np.ptp(pose[axis])
    )
    return np.stack([clips[:, horizontal_axis], -sign * clips[:, vertical_axis]], axis=-1)
