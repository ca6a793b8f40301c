"""Each allocation of a whole run fails in turn: ours, and those of libc, zlib and libarchive."""

import itertools
import re
import subprocess

import numpy as np
import pytest

TEXT = b"%%MatrixMarket matrix coordinate real symmetric\n2 2 3\n2 1 -2\n1 1 1\n1 1 0.5\n"


@pytest.mark.parametrize("ending", [".npy", ".npz", ".mtx", ".mtx.gz", ".mtx.bz2", ".tar.gz"])
def test_any_allocation_may_fail(build, convert, tmp_path, ending):
    source = convert(TEXT, ending).rename(tmp_path / "input")
    target = tmp_path / "results" / f"a{ending}"
    target.parent.mkdir()

    def run(failing):
        words = [build / "tools/opdock", "run", build / "tests/tools/cli/probe.so", "copy", source]
        env = {
            "LD_PRELOAD": build / "tests/tools/io/failing_malloc.so",
            "FAILING_ALLOCATION": failing,
        }
        done = subprocess.run([*words, "-o", target], env=env, capture_output=True, text=True)
        if done.returncode == 0:
            assert np.load(convert(target, ".npy")).tolist() == [[1.5, -2], [-2, 0]]
            target.unlink()
        assert not [*target.parent.iterdir()]
        return done

    def blocks_left(done):
        return int(re.search(r"blocks left: (\d+)", done.stderr)[1])

    kept_by_libc = blocks_left(run("-1"))
    for failing in itertools.count():
        done = run(str(failing))
        if "failed in" not in done.stderr:
            break
        in_libarchive = re.search("failed in .*libarchive|Error in libarchive", done.stderr)
        ended_by_libarchive = in_libarchive and done.returncode and "opdock: " not in done.stderr
        if not ended_by_libarchive and "cannot load" not in done.stderr:
            assert done.returncode == 0 or re.search("opdock: .*memory", done.stderr), failing
            # libarchive loses one block if it cannot start a file.
            assert blocks_left(done) <= kept_by_libc + bool(in_libarchive), failing
    assert failing > 20
