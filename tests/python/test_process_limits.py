"""What the package shares with the rest of its process: seeds, memory and signals."""

import pytest

WORKERS = """
    import multiprocessing, sys, numpy as np, opdock
    dropout = opdock.load(sys.argv[1]).dropout
    context = multiprocessing.get_context("fork")

    def draw():
        print(np.packbits(dropout(np.ones(128)) > 0).tobytes().hex(), flush=True)

    def work(depth):
        for _ in range(2 if depth else 0):
            worker = context.Process(target=work, args=[depth - 1])
            worker.start()
            worker.join()
        draw()

    for seed in sys.argv[3:]:
        if seed != "none":
            opdock.set_seed(int(seed))
        work(int(sys.argv[2]))
"""


def test_set_seed_makes_forked_workers_repeatable_and_distinct(script, examples):
    def draws(depth, *seeds):
        return script(WORKERS, examples / "dropout.so", depth, *seeds).split()

    seeded = draws(2, 5, 6, -1)
    assert len(set(seeded)) == 3 * 7
    assert draws(2, 6, 5) == seeded[7:14] + seeded[:7]
    assert draws(0, 5) == [seeded[6]]  # forking takes nothing from the parent's sequence
    assert len({*draws(2, "none"), *draws(2, "none")}) == 2 * 7


def test_set_seed_makes_data_loader_workers_repeatable(script, examples):
    pytest.importorskip("torch")
    source = """
        import sys, numpy as np, opdock, torch
        dropout = opdock.load(sys.argv[1]).dropout
        def collate(batch):
            return np.packbits(dropout(np.ones(128)) > 0).tobytes().hex()
        loader = torch.utils.data.DataLoader(
            range(4), num_workers=2, collate_fn=collate, multiprocessing_context="fork")
        for _ in range(2):
            opdock.set_seed(3)
            print(*loader, *loader)
    """
    first, second = script(source, examples / "dropout.so").splitlines()
    assert first == second
    assert len(set(first.split())) == 8
