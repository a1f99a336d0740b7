from feint.skeleton import layout
from feint.skeleton.networks.graph import Graph
from feint.skeleton.networks.stgcn import make_spatial_partitions


def test_spatial_partitions_have_published_edge_counts():
    assert make_spatial_partitions(Graph.from_layout(layout.NTU)).count_nonzero(dim=(1, 2)).tolist() == [25, 40, 8]
