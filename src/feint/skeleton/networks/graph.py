"""The joint graph and its adjacency matrices."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from feint.skeleton.layout import COCO, COCO_18, NTU, NW_UCLA, Layout

BENCHMARK_NTU_PARENTS = [0, 0, 20, 2, 20, 4, 5, 6, 20, 8, 9, 10, 0, 12, 13, 14, 0, 16, 17, 18, 1, 7, 7, 11, 11]
PUBLISHED_BONE_PARENTS = {
    NW_UCLA.parents: {0: 1, 1: 2, 2: 2},
    COCO.parents: {11: 0, 12: 0},
    COCO_18.parents: {0: 0, 1: 0},
}
"""For a layout's parents, the joints whose bones start elsewhere in the official and pyskl code bases."""


@dataclass(frozen=True)
class Graph:
    """The joint graph of a layout, or the one that a published checkpoint was trained with."""

    edges: list[tuple[int, int]]
    """Each bone as (outer joint, inner joint)."""
    center: int
    """The root joint."""
    bone_parents: list[int]
    """The joint from which each joint's bone vector starts."""
    directed_edges: list[tuple[int, int]]
    """DGNN's edges, as (source, target)."""
    token_order: list[int]
    """The joints that SkateFormer reads, ordered so that neighbors are adjacent."""

    @classmethod
    def from_layout(cls, layout: Layout) -> Self:
        """Derive the graph from the layout's tree."""
        directed = [(parent, joint) for joint, parent in enumerate(layout.bone_parents)]
        return cls(layout.edges, layout.center, layout.bone_parents, directed, layout.depth_first_order)

    @property
    def joint_count(self) -> int:
        """The number of joints."""
        return len(self.bone_parents)

    def make_inward_adjacency(self) -> Tensor:
        """Return a (joints, joints) matrix with a 1 at [inner, outer] for every bone."""
        matrix = torch.zeros(self.joint_count, self.joint_count)
        for outer, inner in self.edges:
            matrix[inner, outer] = 1
        return matrix

    def make_adjacency(self) -> Tensor:
        """Return the symmetric (joints, joints) adjacency matrix with self-loops."""
        return self.make_inward_adjacency() + self.make_inward_adjacency().T + torch.eye(self.joint_count)

    def make_partitions(self) -> Tensor:
        """Return the self, inward and outward adjacency as (3, joints, joints), with columns that sum to 1 or 0."""
        partitions = torch.stack(
            [torch.eye(self.joint_count), self.make_inward_adjacency(), self.make_inward_adjacency().T]
        )
        return partitions / partitions.sum(1, keepdim=True).clamp_min(1)


def make_published_graph(layout: Layout) -> Graph:
    """Return the graph of official, pyskl and MMAction2 checkpoints.

    Only 2s-AGCN and MS-G3D depend on its edges: the other networks' checkpoints contain their adjacency.
    """
    overrides = PUBLISHED_BONE_PARENTS.get(layout.parents, {})
    bone_parents = [overrides.get(joint, parent) for joint, parent in enumerate(layout.bone_parents)]
    return replace(Graph.from_layout(layout), bone_parents=bone_parents)


def make_benchmark_graph(layout: Layout) -> Graph:
    """Return the graph of RobustBenchHAR's checkpoints, whose bone stream on NTU has its own parents."""
    graph = Graph.from_layout(layout)
    return replace(graph, bone_parents=BENCHMARK_NTU_PARENTS) if layout == NTU else graph
