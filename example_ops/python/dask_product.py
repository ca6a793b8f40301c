"""A sparse product on a Dask cluster, partitioned by rows.

    python dask_product.py [SCHEDULER_ADDRESS]

Without an address it starts two worker processes on this machine. Each worker needs opdock
installed: an operator pickles as its plugin's name, and a prepared tensor as its arrays.
"""

import sys
from typing import Any

import numpy as np
import opdock
import scipy.sparse
from distributed import Client


def distribute(client: Client, matrix: Any, parts: int) -> Any:
    """Sends blocks of rows with about equal numbers of entries to the workers, where they stay."""
    cuts = np.searchsorted(matrix.indptr, np.linspace(0, matrix.nnz, parts + 1)[1:-1])
    bounds = zip([0, *cuts], [*cuts, matrix.shape[0]], strict=True)
    return client.scatter([opdock.tensor(matrix[start:end]) for start, end in bounds], hash=False)


def product(client: Client, blocks: Any, x: Any) -> Any:
    dot = opdock.load("sparse").dot
    shared = client.scatter(x, broadcast=True)
    return np.concatenate(client.gather([client.submit(dot, block, shared) for block in blocks]))


def main() -> None:
    rng = np.random.default_rng(0)
    size, entries = 20_000, 400_000
    places = tuple(rng.integers(size, size=(2, entries)))
    matrix = scipy.sparse.csr_array((rng.normal(size=entries), places), shape=(size, size))
    x = rng.normal(size=(size, 16))

    local = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with Client(sys.argv[1]) if sys.argv[1:] else Client(**local) as client:
        y = product(client, distribute(client, matrix, parts=4), x)
    print(f"largest difference from SciPy: {abs(y - matrix @ x).max():.1e}")


if __name__ == "__main__":
    main()
