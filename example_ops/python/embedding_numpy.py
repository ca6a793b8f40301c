"""Trains an embedding table in NumPy alone: csr batch x table, row_sparse gradient, lazy Adam.

A step reads and writes only the rows that its batch names, however large the table is.
The task: each id has a hidden vector, and the target of a bag of ids is the sum of theirs.
"""

import numpy as np
import opdock

IDS, IN_USE, WIDTH = 1_000_000, 2_000, 16
BAGS, IDS_PER_BAG = 256, 20

sparse, optim = opdock.load("sparse"), opdock.load("optim")
random = np.random.default_rng(0)
vocabulary = random.choice(IDS, IN_USE, replace=False)
hidden = random.standard_normal((IN_USE, WIDTH), np.float32)

table, m, v = (np.zeros((IDS, WIDTH), np.float32) for _ in range(3))
steps = np.zeros(1, np.int64)

# Row i of a batch has a 1 for each id in bag i. Repeats add up.
ones = np.ones(BAGS * IDS_PER_BAG, np.float32)
bag_starts = np.arange(BAGS + 1) * IDS_PER_BAG

for step in range(301):
    words = random.integers(IN_USE, size=(BAGS, IDS_PER_BAG))
    batch = opdock.Tensor.from_csr(ones, vocabulary[words].ravel(), bag_starts, (BAGS, IDS))

    error = sparse.dot(batch, table) - hidden[words].sum(axis=1)
    grad = sparse.dot(batch, 2 * error / error.size, transpose_a=True, forward_stype="row_sparse")
    optim.adam(table, grad, m, v, steps, lr=0.1 * 0.995**step)

    if step % 50 == 0:
        print(f"step {step}: loss {np.mean(error**2):.6f}, {grad.nnz} rows updated")
