"""`opdock bench`. No test looks at how long anything takes."""

import json

import numpy as np
import pytest
import scipy.io
import scipy.sparse


@pytest.fixture
def bench(command):
    return lambda *words: json.loads(command("bench", *words, "--milliseconds", 1, "--json").stdout)


def test_words_set_sizes_and_attributes(bench, examples):
    (result,) = bench(
        examples / "gemm.so", "gemm", "m=3", "k=2*m", "n=5", "alpha=2", "--threads", 3
    )
    assert result["sample"] == "a=float32[3,6] b=float32[6,5] alpha=2"
    assert result["threads"] == 3
    for timing in result["forward"], result["backward"]:
        assert 0 < timing["fastest"] <= timing["median"]
        assert timing["calls"] >= 3


def test_sizes_that_are_left_open_are_large(bench, examples):
    (result,) = bench(examples / "relu.so", "relu", "--dtype", "float64")
    assert result["sample"] == "x=float64[1024,1024]"


def test_each_given_sample_is_timed(bench):
    samples = "x=csr:float32[900000,900000]{10}", "x=int16[2,3]"
    results = bench("sparse", "transpose", "--sample", samples[0], "--sample", samples[1])
    assert tuple(result["sample"] for result in results) == samples
    assert [result["backward"] is None for result in results] == [False, True]


def test_all_times_every_sample_of_the_operator(bench, command):
    (op,) = json.loads(command("inspect", "sparse", "transpose", "--json").stdout)["operators"]
    assert len(bench("sparse", "transpose", "m=2", "n=3", "--all")) == len(op["samples"]) > 1


def test_files(command, tmp_path):
    scipy.io.mmwrite(tmp_path / "a.mtx", scipy.sparse.eye(3, 4))
    np.save(tmp_path / "x.npy", np.ones((3, 2), np.float32))
    words = "sparse", "dot", "a.mtx", "rhs=x.npy", "transpose_a=true", "--milliseconds", 1
    lines = command("bench", *words, cwd=tmp_path).stdout.splitlines()
    assert lines[0] == "lhs: csr float32 3x4, 3 entries"
    assert "ran kernel" in lines[2]
    assert [line.split()[:2] for line in lines[3:]] == [
        ["forward", "median"],
        ["backward", "median"],
    ]


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["sparse", "dot", "tranpose_a=true"], 2, "'transpose_a'"),
        (["sparse", "dot", "--sample", "csr:float32[2,3] float32[4,5]"], 1, "2x3"),
        (["sparse", "transpose", "--sample", "float32[2,2] float32[2]"], 2, "takes 1 input"),
        (["sparse", "transpose", "m=10000000000000"], 2, "no tensors fit"),
        (["sparse", "transpose", "a.mtx", "--sample", "float32[2,2]"], 2, "either"),
        (["awkward.so", "steps"], 2, "--sample"),
    ],
)
def test_mistakes(command, fixtures, arguments, status, words):
    assert words in command("bench", *arguments, status=status, cwd=fixtures).stderr
