"""opdock.pyg.NeighborSampler in PyG's own loaders."""

import copy

import numpy as np
import opdock
import pytest
import scipy.io
from opdock.pyg import NeighborSampler

# isort: split
import torch
from torch_geometric import EdgeIndex, Index
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader import LinkLoader, LinkNeighborLoader, NeighborLoader, NodeLoader
from torch_geometric.nn import GraphSAGE, to_hetero
from torch_geometric.sampler import NegativeSampling, NumNeighbors
from torch_geometric.utils import index_to_mask, k_hop_subgraph, subgraph

WRITES, READ_BY, CITES = ("user", "writes", "item"), ("item", "of", "user"), ("item", "to", "item")
pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will")


@pytest.fixture
def plain():
    torch.manual_seed(0)
    edges = torch.randint(200, (2, 900))
    return Data(torch.rand(200, 4), edges, torch.arange(900), weight=torch.arange(900) % 3)


@pytest.fixture
def hetero():
    torch.manual_seed(0)
    data = HeteroData()
    data["user"].x, data["item"].x = torch.rand(40, 4), torch.rand(70, 4)
    for src, name, dst in WRITES, READ_BY, CITES:
        ends = [torch.randint(data[each].num_nodes, (150,)) for each in (src, dst)]
        data[src, name, dst].edge_index = torch.stack(ends)
    data[WRITES].weight = torch.arange(150.0) % 2
    return data


class Loader(NeighborLoader):
    """A spawned worker imports this file for the class, and so opdock.pyg before PyG."""


def loader_of(data, fanouts, kind=Loader, sampling=None, **options):
    sampler = NeighborSampler(data, fanouts, **sampling or {})
    return kind(data, fanouts, neighbor_sampler=sampler, **options)


def batch_of(data, fanouts, seeds, **sampling):
    return next(iter(loader_of(data, fanouts, sampling=sampling, input_nodes=seeds, batch_size=99)))


def assert_edges_are_real(data, batch):
    if isinstance(data, Data):
        assert batch.n_id[batch.edge_index].equal(data.edge_index[:, batch.e_id])
        return
    for edge_type, edges in batch.edge_items():
        for end, name in enumerate(edge_type[::2]):
            found = batch[name].n_id[edges.edge_index[end]]
            assert found.equal(data[edge_type].edge_index[end, edges.e_id])


def reached(data, seeds, hops):
    return k_hop_subgraph(seeds, hops, data.edge_index, num_nodes=data.num_nodes)[0].tolist()


# ---- Nodes ---------------------------------------------------------------------------------------


@pytest.mark.parametrize("disjoint", [False, True])
@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("weight_attr", [None, "weight"])
def test_a_batch_has_its_seeds_first_and_the_edges_that_were_asked_for(
    plain, weight_attr, replace, disjoint
):
    seeds = torch.tensor([7, 3, 7, 150, 12])
    batch = batch_of(
        plain, [3, 2], seeds, weight_attr=weight_attr, replace=replace, disjoint=disjoint
    )
    assert_edges_are_real(plain, batch)
    assert batch.n_id[: batch.batch_size].equal(seeds)
    assert batch.x.equal(plain.x[batch.n_id])
    assert batch.edge_attr.equal(batch.e_id)
    assert sum(batch.num_sampled_nodes) == batch.num_nodes
    assert bool((batch.weight > 0).all()) == bool(weight_attr)
    candidates = plain.edge_index[1, plain.weight > 0] if weight_attr else plain.edge_index[1]
    degrees = candidates.bincount(minlength=200)[batch.n_id]
    fanouts = torch.tensor([3, 2, 0]).repeat_interleave(torch.tensor(batch.num_sampled_nodes))
    expected = fanouts * (degrees > 0) if replace else fanouts.minimum(degrees)
    assert batch.edge_index[1].bincount(minlength=batch.num_nodes).equal(expected)
    assert batch.num_sampled_edges == [expected[:5].sum(), expected[5:].sum()]


@pytest.mark.parametrize("disjoint", [False, True])
def test_all_neighbours_give_what_the_whole_graph_gives(plain, disjoint):
    model, seeds = GraphSAGE(4, 8, 3), torch.tensor([5, 9, 5, 100])
    batch = batch_of(plain, [-1, -1, -1], seeds, disjoint=disjoint)
    counts = {
        "num_sampled_nodes_per_hop": batch.num_sampled_nodes,
        "num_sampled_edges_per_hop": batch.num_sampled_edges,
    }
    trimmed = model(batch.x, batch.edge_index, **counts)
    assert len(trimmed) < batch.num_nodes
    torch.testing.assert_close(trimmed[:4], model(plain.x, plain.edge_index)[seeds])


def test_each_seed_of_a_disjoint_batch_has_its_own_neighbourhood(plain):
    seeds = torch.tensor([5, 9, 5])
    batch = batch_of(plain, [-1, -1], seeds, disjoint=True)
    assert torch.equal(*batch.batch[batch.edge_index])
    for place in range(3):
        assert sorted(batch.n_id[batch.batch == place]) == reached(plain, seeds[[place]], 2)


@pytest.mark.parametrize("disjoint", [False, True])
def test_an_induced_batch_has_all_the_edges_between_its_nodes(plain, disjoint):
    sampling = {"subgraph_type": "induced", "weight_attr": "weight", "disjoint": disjoint}
    batch = batch_of(plain, [3, 2], torch.arange(9), **sampling)
    assert_edges_are_real(plain, batch)
    parts = [batch.n_id[batch.batch == i] for i in range(9)] if disjoint else [batch.n_id]
    expected = [
        subgraph(part, plain.edge_index, plain.edge_attr, num_nodes=200)[1] for part in parts
    ]
    assert sorted(batch.e_id.tolist()) == sorted(torch.cat(expected).tolist())


def test_a_bidirectional_batch_has_each_drawn_edge_both_ways(plain):
    def pairs(**sampling):
        torch.manual_seed(1)
        batch = batch_of(plain, [3, 2], torch.arange(9), **sampling)
        return {*map(tuple, batch.n_id[batch.edge_index].T.tolist())}

    drawn = pairs()
    assert pairs(subgraph_type="bidirectional") == drawn | {(v, u) for u, v in drawn}


@pytest.mark.parametrize("disjoint", [False, True])
def test_no_hops_and_no_edges(plain, disjoint):
    batch = batch_of(plain, [], torch.arange(3), disjoint=disjoint)
    assert (batch.n_id.tolist(), batch.num_edges) == ([0, 1, 2], 0)
    empty = Data(edge_index=plain.edge_index[:, :0], num_nodes=3)
    assert batch_of(empty, [2], torch.arange(3), disjoint=disjoint).num_sampled_nodes == [3, 0]


@pytest.mark.parametrize("disjoint", [False, True])
def test_seeds_of_other_kinds(plain, disjoint):
    seeds = torch.tensor([4, 9])
    for given in seeds.int(), Index(seeds), index_to_mask(seeds, 200):
        batch = batch_of(plain, [2], given, disjoint=disjoint)
        assert batch.n_id[:2].tolist() == [4, 9]


def test_a_copy_can_be_given_other_fanouts(plain):
    """PyG's Lightning modules make their sampler for evaluation so."""
    sampler = copy.copy(NeighborSampler(plain, [1]))
    sampler.num_neighbors = [-1, -1]
    batch = NeighborLoader(plain, [-1, -1], neighbor_sampler=sampler)([4])
    assert sorted(batch.n_id) == reached(plain, [4], 2)


# ---- Several types -------------------------------------------------------------------------------


@pytest.mark.parametrize("disjoint", [False, True])
def test_all_typed_neighbours_give_what_the_whole_graph_gives(hetero, disjoint):
    model, seeds = to_hetero(GraphSAGE(4, 8, 2), hetero.metadata()), torch.tensor([3, 60, 3, 8])
    batch = batch_of(hetero, [-1, -1], ("item", seeds), disjoint=disjoint)
    assert_edges_are_real(hetero, batch)
    whole, part = (model(each.x_dict, each.edge_index_dict)["item"] for each in (hetero, batch))
    torch.testing.assert_close(part[:4], whole[seeds])


def test_each_edge_type_has_its_own_fanouts_and_weights(hetero):
    hetero["alone"].num_nodes = 0
    fanouts = NumNeighbors({WRITES: [1, 2], CITES: [0, 3]}, default=[2, 2])
    batch = batch_of(hetero, fanouts, ("item", torch.arange(30)), weight_attr="weight")
    assert_edges_are_real(hetero, batch)
    assert batch[WRITES].weight.all()
    for edge_type, each in {WRITES: [1, 2], CITES: [0, 3], READ_BY: [2, 2]}.items():
        whole, nodes = hetero[edge_type], batch[edge_type[2]]
        candidates = whole.edge_index[1, whole.get("weight", torch.ones(150)) > 0]
        counts = nodes.num_sampled_nodes
        limits = torch.tensor([*each, 0]).repeat_interleave(torch.tensor(counts))
        expected = limits.minimum(candidates.bincount(minlength=70)[nodes.n_id])
        assert batch[edge_type].edge_index[1].bincount(minlength=len(limits)).equal(expected)
        assert batch[edge_type].num_sampled_edges == [x.sum() for x in expected.split(counts)[:2]]


def test_a_typed_induced_batch(hetero):
    batch = batch_of(hetero, [2, 2], ("user", torch.arange(9)), subgraph_type="induced")
    assert_edges_are_real(hetero, batch)
    expected = hetero.subgraph(batch.n_id_dict)
    for edge_type, edges in batch.edge_items():
        assert len(edges.e_id.unique()) == edges.num_edges == expected[edge_type].num_edges > 0


# ---- Links ---------------------------------------------------------------------------------------


@pytest.mark.parametrize("disjoint", [False, True])
@pytest.mark.parametrize("mode", [None, "binary", "triplet"])
@pytest.mark.parametrize("kind", ["Data", "EdgeIndex", "HeteroData"])
def test_links_and_their_negatives(plain, hetero, kind, mode, disjoint):
    is_typed = kind == "HeteroData"
    if kind == "EdgeIndex":
        plain.edge_index = EdgeIndex(plain.edge_index, sparse_size=(200, 200))
    data = hetero if is_typed else plain
    options = {
        "edge_label_index": WRITES if is_typed else None,
        "neg_sampling": mode and NegativeSampling(mode, 2),
        "batch_size": 10,
        "shuffle": True,
    }
    loader = loader_of(data, [2, 2], LinkNeighborLoader, {"disjoint": disjoint}, **options)
    batch = next(iter(loader))
    assert_edges_are_real(data, batch)
    src, links, dst = (batch[key] if is_typed else batch for key in ("user", WRITES, "item"))
    if mode == "triplet":
        ends = src.src_index, dst.dst_pos_index
        assert dst.n_id[dst.dst_neg_index].shape == (10, 2)
    else:
        ends = links.edge_label_index[:, :10]
    if mode == "binary":
        assert links.edge_label.tolist() == [1] * 10 + [0] * 20
    expected = (data[WRITES] if is_typed else data).edge_index[:, links.input_id]
    assert [src.n_id[ends[0]].tolist(), dst.n_id[ends[1]].tolist()] == expected.tolist()
    if disjoint:
        assert src.batch[ends[0]].tolist() == dst.batch[ends[1]].tolist() == [*range(10)]
        assert src.batch[links.edge_index[0]].equal(dst.batch[links.edge_index[1]])


# ---- Workers -------------------------------------------------------------------------------------


def two_epochs(data, seed, **options):
    """Every batch has the same seeds, so they differ only by chance."""
    torch.manual_seed(seed)
    seeds, sampling = torch.arange(30).repeat(2), {"weight_attr": "weight"}
    loader = loader_of(data, [2, 2], sampling=sampling, input_nodes=seeds, batch_size=30, **options)
    batches = [*loader, *loader]
    for batch in batches:
        assert_edges_are_real(data, batch)
    return [tuple(batch.e_id.tolist()) for batch in batches]


@pytest.mark.parametrize("workers", [0, 2])
def test_workers_and_epochs_differ_and_a_seed_repeats_them(plain, workers):
    options = {"num_workers": workers, "multiprocessing_context": "fork" if workers else None}
    first = two_epochs(plain, 1, **options)
    assert two_epochs(plain, 1, **options) == first
    assert len({*first, *two_epochs(plain, 2, **options)}) == 8


def test_a_spawned_worker_draws_what_a_forked_one_does(plain):
    forked, spawned = (
        two_epochs(plain, 1, num_workers=1, persistent_workers=True, multiprocessing_context=method)
        for method in ("fork", "spawn")
    )
    assert forked == spawned
    assert len({*spawned}) == 4


def test_weights_may_be_a_numpy_array():
    data = Data(edge_index=torch.tensor([[1, 2], [0, 0]]), num_nodes=3, w=np.array([0, 5]))
    assert batch_of(data, [2], torch.tensor([0]), weight_attr="w").e_id.tolist() == [1]


def train_on_cora(folder, epochs, seed):
    """Returns the test accuracy of GraphSAGE, trained on sampled batches of nodes 0 to 139."""
    edges, words = (scipy.io.mmread(folder / name).tocoo() for name in ("adj.mtx", "features.mtx"))
    labels, tested = (np.load(folder / name) for name in ("labels.npy", "test_index.npy"))
    data = Data(
        x=torch.tensor(words.toarray(), dtype=torch.float32),
        edge_index=torch.tensor(np.stack([edges.row, edges.col])).long(),
        y=torch.tensor(labels).long(),
    )
    torch.manual_seed(seed)
    options = {"batch_size": 35, "shuffle": True, "num_workers": 2, "persistent_workers": True}
    loader = loader_of(
        data, [15, 10], input_nodes=torch.arange(140), multiprocessing_context="fork", **options
    )
    model = GraphSAGE(data.num_features, 32, 2, 7, dropout=0.5)
    optimiser = torch.optim.Adam(model.parameters(), 0.01, weight_decay=5e-4)
    for batch in (batch for _ in range(epochs) for batch in loader):
        logits = model(batch.x, batch.edge_index)[: batch.batch_size]
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(logits, batch.y[: batch.batch_size]).backward()
        optimiser.step()
    return float((model.eval()(data.x, data.edge_index).argmax(1) == data.y)[tested].float().mean())


def test_graphsage_learns_cora(data):
    assert train_on_cora(data / "graphs/cora", epochs=5, seed=0) > 0.72


# ---- What is refused -----------------------------------------------------------------------------


@pytest.mark.parametrize("kind", [NeighborLoader, LinkNeighborLoader])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("num_neighbors", (2, 3)),
        ("replace", True),
        ("disjoint", True),
        ("weight_attr", "weight"),
        ("subgraph_type", "induced"),
    ],
)
def test_a_loader_ignores_no_argument(plain, kind, name, value):
    options = {"num_neighbors": [2], name: value}
    with pytest.raises(opdock.Error, match=f"{kind.__name__}: its {name} differs"):
        kind(plain, **options, neighbor_sampler=NeighborSampler(plain, [2]))
    assert kind(plain, **options, neighbor_sampler=NeighborSampler(plain, **options))([0]).num_nodes


def test_a_loader_ignores_no_request_for_undirected_batches(plain):
    with pytest.raises(opdock.Error, match="its subgraph_type differs"):
        loader_of(plain, [2], directed=False)


def test_what_is_not_supported_is_refused_by_name(plain, hetero):
    def refused(match):
        return pytest.raises(opdock.Error, match=match)

    with refused("time_attr is set, but temporal"):
        NeighborSampler(plain, [2], time_attr="time")
    with refused("time_attr is set, but temporal"):
        loader_of(plain, [2], time_attr="time")
    with refused("input_time is set, but temporal"):
        NodeLoader(plain, NeighborSampler(plain, [2]), input_time=torch.arange(200))([0])
    with refused("edge_label_time is set, but temporal"):
        LinkLoader(plain, NeighborSampler(plain, [2]), edge_label_time=torch.arange(900))([0])
    with refused("FeatureStore"):
        NeighborSampler((plain, plain), [2])
    with refused("no edge_index; an adj_t"):
        NeighborSampler(Data(num_nodes=3), [2])
    with refused("weight_attr is 'wieght'"):
        NeighborSampler(hetero, [2], weight_attr="wieght")
    with refused("a list, not a dict"):
        NeighborSampler(plain, {WRITES: [2]})
    with refused("or -1 for all"):
        NeighborSampler(plain, [2, -2])
    for counts in 2, [2.5], {WRITES: 2}, NumNeighbors({WRITES: [2]}, default=2):
        with refused("a list with an integer for each hop"):
            NeighborSampler(hetero, counts)
    with refused(r"must have the shape \(2, edges\), not \(900, 2\)"):
        NeighborSampler(Data(edge_index=plain.edge_index.T, num_nodes=200), [2])
    with refused("made for a HeteroData"):
        NeighborLoader(plain, [2], neighbor_sampler=NeighborSampler(hetero, [2]))([0])
    for disjoint in False, True:
        with refused("is 200, but"):
            batch_of(plain, [2], torch.tensor([200, 0]), disjoint=disjoint)
    hetero[WRITES].weight[4] = -1
    with refused(r"'writes'.*weights\[4\] is -1"):
        NeighborSampler(hetero, [2], weight_attr="weight")
    hetero["item", "on", "shelf"].edge_index = plain.edge_index
    with refused("needs the node type 'shelf'"):
        NeighborSampler(hetero, [2])
