"""Skeleton layouts: the kinematic tree and its landmark joints."""

import re
from typing import Self

from pydantic import model_validator

from feint import limits
from feint.config import Config
from feint.errors import FeintError, make_unknown_name_error


class Layout(Config):
    """The kinematic tree of a skeleton, rooted at the center of the body. Joints are indexed from 0.

    Raises:
        FeintError: `parents` is not a tree of at least 2 joints, or exceeds the limit on the joint count.
    """

    parents: tuple[int, ...]
    """The parent index of each joint. The root has -1 or its own index."""
    origin: int | None = None
    """The joint that preparation translates to 0; None for the root."""
    spine: tuple[int, ...] = ()
    """The joints of the spine, whose displacement has twice the weight in SMART's perceptual loss."""
    upright: tuple[int, int] | None = None
    """A (hip, upper spine) pair of joints that defines the vertical axis, for alignment and drawing."""
    across: tuple[int, int] | None = None
    """The (left shoulder, right shoulder) joints, which `preparation="paper"` aligns with the x axis."""

    @model_validator(mode="after")
    def _check_tree(self) -> Self:
        limits.check_limit(limits.MAX_JOINTS, self.joint_count, "joints", "The layout")
        roots = [joint for joint, parent in enumerate(self.parents) if parent in (-1, joint)]
        if len(roots) != 1 or self.joint_count < 2 or len(self.depth_first_order) != self.joint_count:
            raise FeintError(
                f"The parents {list(self.parents)} are not a tree. Expected each joint's parent index, from 0, and "
                "-1 for the one root."
            )
        return self

    @property
    def joint_count(self) -> int:
        """The number of joints."""
        return len(self.parents)

    @property
    def center(self) -> int:
        """The index of the root joint."""
        return next(joint for joint, parent in enumerate(self.parents) if parent in (-1, joint))

    @property
    def edges(self) -> list[tuple[int, int]]:
        """Each bone as (child joint, parent joint)."""
        return [(joint, parent) for joint, parent in enumerate(self.parents) if parent not in (-1, joint)]

    @property
    def bone_parents(self) -> list[int]:
        """The parent indices, with the root as its own parent, so that its bone vector is zero."""
        return [joint if parent == -1 else parent for joint, parent in enumerate(self.parents)]

    @property
    def depth_first_order(self) -> list[int]:
        """The joint indices in depth-first order, so that each follows its parent."""
        order, stack, edges = [], [self.center], self.edges
        while stack:
            order.append(stack.pop())
            stack += [child for child, parent in reversed(edges) if parent == order[-1]]
        return order


NTU = Layout(
    parents=(1, 20, 20, 2, 20, 4, 5, 6, 20, 8, 9, 10, 0, 12, 13, 14, 0, 16, 17, 18, -1, 22, 7, 24, 11),
    origin=1,
    spine=(0, 1, 2, 3, 20),
    upright=(0, 1),
    across=(4, 8),
)
UTD_MHAD = Layout(
    parents=(1, 2, 3, -1, 1, 4, 5, 6, 1, 8, 9, 10, 3, 12, 13, 14, 3, 16, 17, 18),
    origin=2,
    spine=(0, 1, 2, 3),
    upright=(3, 1),
    across=(4, 8),
)
NW_UCLA = Layout(
    parents=(-1, 0, 1, 2, 2, 4, 5, 6, 2, 8, 9, 10, 0, 12, 13, 14, 0, 16, 17, 18),
    origin=1,
    spine=(0, 1, 2, 3),
    upright=(0, 2),
    across=(4, 8),
)
BENCHMARK_HDM05 = Layout(
    parents=(10, 0, 1, 2, 3, 10, 5, 6, 7, 8, -1, 10, 11, 12, 13, 13, 15, 16, 17, 18, 13, 20, 21, 22, 23),
    spine=(10, 11, 12, 13, 14),
    upright=(10, 13),
    across=(15, 20),
)
BENCHMARK_HDM05_METERS_PER_UNIT = 4.7353 * 0.0254 / 0.45  # per unit; 4.7353 is the benchmark's global std in ASF units
COCO = Layout(parents=(-1, 0, 0, 1, 2, 0, 0, 5, 6, 7, 8, 5, 6, 11, 12, 13, 14), spine=(0, 5, 6, 11, 12))
COCO_18 = Layout(
    parents=(1, -1, 1, 2, 3, 1, 5, 6, 2, 8, 9, 5, 11, 12, 0, 0, 14, 15), spine=(0, 1, 8, 11), across=(5, 2)
)
BODY_25 = Layout(
    parents=(1, -1, 1, 2, 3, 1, 5, 6, 1, 8, 9, 10, 8, 12, 13, 0, 0, 15, 16, 14, 19, 14, 11, 22, 11),
    spine=(0, 1, 8),
    upright=(8, 1),
    across=(5, 2),
)
# MediaPipe's own connections have cycles and three components, so this tree is Feint's. Its root is the left hip.
MEDIAPIPE_33 = Layout(
    parents=(
        *(11, 0, 1, 2, 0, 4, 5, 3, 6, 0, 0),  # face
        *(23, 24, 11, 12, 13, 14, 15, 16, 15, 16, 15, 16),  # arms
        *(-1, 23, 23, 24, 25, 26, 27, 28, 27, 28),  # legs
    ),
    spine=(0, 11, 12, 23, 24),
    upright=(23, 11),
    across=(11, 12),
)
HAND_21 = Layout(parents=(-1, 0, 1, 2, 3, 0, 5, 6, 7, 0, 9, 10, 11, 0, 13, 14, 15, 0, 17, 18, 19))

LAYOUTS = {
    "ntu25": NTU,
    "coco17": COCO,
    "coco18": COCO_18,
    "body25": BODY_25,
    "mediapipe33": MEDIAPIPE_33,
    "hand21": HAND_21,
    "utd-mhad": UTD_MHAD,
    "nw-ucla": NW_UCLA,
    "hdm05": BENCHMARK_HDM05,
}


def get_layout(name: str) -> Layout:
    """Return the layout in `LAYOUTS` with this name, ignoring case and separators; raise `FeintError` if unknown."""
    for known_name, layout in LAYOUTS.items():
        if known_name.replace("-", "") == re.sub(r"[-_ ]", "", name.lower()):
            return layout
    raise make_unknown_name_error("layout", name, LAYOUTS)


def name_channels(coordinate_count: int, auxiliary_count: int) -> str:
    """Return one letter for each value of a joint, such as "xyc"."""
    return "xyz"[:coordinate_count] + "c" * auxiliary_count


def find_layout_name(layout: Layout) -> str | None:
    """Return the name in `LAYOUTS` of the layout that has the same joint tree, or None."""
    return next((name for name, known in LAYOUTS.items() if known.bone_parents == layout.bone_parents), None)


def choose_layout(name: str | None, joint_count: int, source_path: object, default: str | None = None) -> Layout:
    """Return the layout of a file that does not define its joint tree.

    Args:
        name: The `layout` option, or None to infer the layout from `joint_count`.
        joint_count: The number of joints in the file.
        source_path: Names the file in error messages.
        default: The name of the format's usual layout, which applies if it has `joint_count` joints.

    Raises:
        FeintError: If the named layout has another joint count, or if no layout or several have `joint_count` joints.
    """
    if name is not None:
        layout = get_layout(name)
        if layout.joint_count != joint_count:
            raise FeintError(f"{source_path} has {joint_count} joints, but layout '{name}' has {layout.joint_count}.")
        return layout
    candidates = [known_name for known_name, layout in LAYOUTS.items() if layout.joint_count == joint_count]
    if default in candidates:
        return LAYOUTS[default]
    if len(candidates) == 1:
        return LAYOUTS[candidates[0]]
    if candidates:
        raise FeintError(
            f"{source_path} has {joint_count} joints, which fits several layouts. Set the data option `layout` to one "
            f"of: {', '.join(candidates)} (--data-set layout=NAME)."
        )
    known = ", ".join(f"{known_name} ({layout.joint_count})" for known_name, layout in LAYOUTS.items())
    raise FeintError(
        f"{source_path} has {joint_count} joints; expected the joint count of a named layout: {known}. For another "
        "skeleton, save the clips in an .npz file with a `parents` array."
    )
