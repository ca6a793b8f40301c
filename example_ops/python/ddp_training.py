"""DistributedDataParallel training of a bag-of-words classifier whose batches are sparse.

    torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node 2 ddp_training.py

Each process trains on its own share of the rows, and DDP averages the gradients. Any number of
processes that divides the rows therefore learns the same weights.
"""

import numpy as np
import opdock
import scipy.sparse
import torch
from torch import distributed, nn

ROWS, WORDS, CLASSES, STEPS = 512, 1000, 4, 30

sparse = opdock.load("sparse")


class Classifier(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.table = nn.Parameter(0.1 * torch.randn(WORDS, 16))
        self.head = nn.Linear(16, CLASSES)

    def forward(self, batch: opdock.Tensor) -> torch.Tensor:
        return self.head(sparse.dot(batch, self.table).relu())


def documents(rank: int, processes: int) -> tuple[opdock.Tensor, torch.Tensor]:
    """One process's share of a generated data set."""
    counts = scipy.sparse.random(ROWS, WORDS, 0.02, "csr", np.float32, 0)
    labels = (counts @ np.random.default_rng(0).normal(size=(WORDS, CLASSES))).argmax(axis=1)
    return opdock.tensor(counts[rank::processes]), torch.from_numpy(labels[rank::processes])


def train(model: nn.Module, batch: opdock.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Gives the last loss."""
    optimizer = torch.optim.SGD(model.parameters(), lr=2.0, momentum=0.9)
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(batch), labels)
        loss.backward()
        optimizer.step()
    return loss.detach()


def main() -> None:
    distributed.init_process_group("gloo")
    rank, processes = distributed.get_rank(), distributed.get_world_size()
    torch.manual_seed(0)
    loss = train(nn.parallel.DistributedDataParallel(Classifier()), *documents(rank, processes))
    distributed.all_reduce(loss)
    if rank == 0:
        print(f"loss after {STEPS} steps: {loss / processes:.6f}")
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
