"""Trains an embedding table under PyTorch's autograd, with a row_sparse gradient and lazy Adam.

It is embedding_numpy.py with a dense layer after the table, which torch's own optimiser trains.
"""

import opdock
import torch

IDS, IN_USE, WIDTH = 1_000_000, 2_000, 16
BAGS, IDS_PER_BAG = 256, 20

sparse, optim = opdock.load("sparse"), opdock.load("optim")
torch.manual_seed(0)
vocabulary = torch.randperm(IDS)[:IN_USE]
hidden = torch.randn(IN_USE, 4)

table = torch.zeros(IDS, WIDTH, requires_grad=True)
m, v = torch.zeros(IDS, WIDTH), torch.zeros(IDS, WIDTH)
steps = torch.zeros(1, dtype=torch.int64)
head = torch.nn.Linear(WIDTH, 4)
head_optimiser = torch.optim.SGD(head.parameters(), lr=0.001)

ones = torch.ones(BAGS * IDS_PER_BAG)
bag_starts = torch.arange(BAGS + 1) * IDS_PER_BAG

for step in range(301):
    words = torch.randint(IN_USE, (BAGS, IDS_PER_BAG))
    batch = opdock.Tensor.from_csr(ones, vocabulary[words].ravel(), bag_starts, (BAGS, IDS))

    # Without sparse_grad, table.grad would be dense, and as large as the table.
    bags = sparse.dot(batch, table, sparse_grad="rhs")
    loss = torch.nn.functional.mse_loss(head(bags), hidden[words].sum(dim=1))
    table.grad = None
    head_optimiser.zero_grad()
    loss.backward()

    head_optimiser.step()
    with torch.no_grad():
        optim.adam(table, table.grad, m, v, steps, lr=0.05 * 0.995**step)

    if step % 50 == 0:
        print(f"step {step}: loss {loss.item():.6f}")
