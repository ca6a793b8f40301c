"""Trains GCN (Kipf and Welling, 2017) and GAT (Velickovic et al., 2018) to classify nodes.

    python gnn_training.py [FOLDER] [--models gcn gat] [--seeds 3] [--epochs 200]

FOLDER holds adj.mtx, features.mtx, labels.npy and test_index.npy. As in the Planetoid data sets,
the first 20 nodes for each class are the training set. Without a folder, a graph is generated.
"""

import argparse
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import opdock
import scipy.io
import scipy.sparse
import torch
from torch.nn.functional import cross_entropy, dropout, elu, relu

graph, sparse = opdock.load("graph"), opdock.load("sparse")


@dataclass
class Data:
    graph: opdock.Graph  # with one self-loop on each node
    features: opdock.Tensor  # rows that sum to 1
    labels: Any
    classes: int
    test_nodes: Any


def prepare(adjacency: Any, features: Any, labels: Any, test_nodes: Any) -> Data:
    edges, nodes = scipy.sparse.coo_array(adjacency), np.arange(len(labels))
    src, dst = (np.append(ends[edges.row != edges.col], nodes) for ends in (edges.row, edges.col))
    features = scipy.sparse.csr_array(features, dtype=np.float32)
    features.data /= np.repeat(abs(features).sum(axis=1).clip(1e-12), np.diff(features.indptr))
    prepared = opdock.tensor(features)
    return Data(
        opdock.Graph.from_edges(torch.tensor(src), torch.tensor(dst), len(labels)),
        prepared.with_values(torch.tensor(prepared.values), order="storage"),
        torch.tensor(labels).long(),
        int(labels.max()) + 1,
        torch.tensor(test_nodes).long(),
    )


def read(folder: Path) -> Data:
    matrices = (scipy.io.mmread(folder / name) for name in ("adj.mtx", "features.mtx"))
    arrays = (np.load(folder / name) for name in ("labels.npy", "test_index.npy"))
    return prepare(*matrices, *arrays)


def generate(nodes: int = 1500, classes: int = 5, words: int = 200) -> Data:
    """A node's neighbours and words lean towards its class."""
    random, ids = np.random.default_rng(0), np.arange(nodes)

    def links(count: int, size: int, loyalty: float) -> Any:
        rows = np.repeat(ids, count)
        columns = random.integers(size, size=len(rows))
        loyal = random.random(len(rows)) < loyalty
        columns[loyal] += rows[loyal] % classes - columns[loyal] % classes
        return scipy.sparse.csr_array((np.ones(len(rows)), (rows, columns)), (nodes, size))

    cites = links(3, nodes, 0.75)
    return prepare(cites + cites.T, links(12, words, 0.25), ids % classes, ids[nodes // 2 :])


def glorot(rows: int, columns: int) -> Any:
    return torch.nn.init.xavier_uniform_(torch.empty(rows, columns)).requires_grad_()


def project(x: Any, weight: Any, rate: float) -> Any:
    """dropout(x) @ weight. Of a sparse x, only the stored values need dropping."""
    if isinstance(x, opdock.Tensor):
        return sparse.dot(x.with_values(dropout(x.values, rate), order="storage"), weight)
    return dropout(x, rate) @ weight


class GCN:
    learning_rate, dropout = 0.01, 0.5

    def __init__(self, data: Data) -> None:
        self.data = data
        self.parameters = [glorot(data.features.shape[1], 16), glorot(16, data.classes)]
        src, dst = data.graph.edges()
        self.norm = (data.graph.out_degrees()[src] * data.graph.in_degrees()[dst]).rsqrt()

    def layer(self, x: Any, weight: Any, rate: float) -> Any:
        return graph.binary_reduce(self.data.graph, project(x, weight, rate), self.norm, op="mul")

    def __call__(self, rate: float) -> Any:
        hidden = relu(self.layer(self.data.features, self.parameters[0], rate))
        return self.layer(hidden, self.parameters[1], rate)


class GAT:
    learning_rate, dropout = 0.005, 0.6

    def __init__(self, data: Data) -> None:
        self.data = data
        self.parameters: list[Any] = []
        for inputs, heads, width in (data.features.shape[1], 8, 8), (64, 1, data.classes):
            self.parameters.append(glorot(inputs, heads * width))
            self.parameters += glorot(heads, width), glorot(heads, width)

    def layer(self, x: Any, parameters: list[Any], rate: float) -> Any:
        weight, src_vector, dst_vector = parameters
        value = project(x, weight, rate).unflatten(1, src_vector.shape)
        scores = (value * src_vector).sum(-1), (value * dst_vector).sum(-1)
        return graph.attention(self.data.graph, *scores, value, dropout=rate).flatten(1)

    def __call__(self, rate: float) -> Any:
        hidden = elu(self.layer(self.data.features, self.parameters[:3], rate))
        return self.layer(hidden, self.parameters[3:], rate)


MODELS: dict[str, type[GCN | GAT]] = {"gcn": GCN, "gat": GAT}


def train(name: str, data: Data, seed: int, epochs: int) -> float:
    """Returns the accuracy on the test nodes after the last epoch."""
    torch.manual_seed(seed)
    model, known = MODELS[name](data), slice(20 * data.classes)
    optimiser = torch.optim.Adam(model.parameters, model.learning_rate, weight_decay=5e-4)
    for _ in range(epochs):
        optimiser.zero_grad()
        cross_entropy(model(model.dropout)[known], data.labels[known]).backward()
        optimiser.step()
    with torch.no_grad():
        return float((model(0.0).argmax(1) == data.labels)[data.test_nodes].float().mean())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--epochs", type=int, default=200)
    arguments = parser.parse_args()
    if arguments.seeds < 1:
        parser.error("--seeds must be at least 1")
    try:
        data = read(arguments.folder) if arguments.folder else generate()
    except (OSError, ValueError) as error:
        parser.error(f"cannot read {arguments.folder}: {error}")
    for name in arguments.models:
        scores = [train(name, data, seed, arguments.epochs) for seed in range(arguments.seeds)]
        each = ", ".join(f"{score:.1%}" for score in scores)
        print(f"{name}: mean test accuracy {statistics.mean(scores):.1%} ({each})")


if __name__ == "__main__":
    main()
