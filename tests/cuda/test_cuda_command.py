"""`--device cuda`, behind the stand-in driver."""

import json

import pytest

FAULTS = {
    "writes_past_the_end": ("out-of-bounds", "of y, which has"),
    "reads_past_the_end": ("out-of-bounds", "just outside each block"),
    "skips_the_last": ("uninitialised", "y["),
    "reads_new_scratch": ("uninitialised", "y["),
    "changes_its_input": ("input-changed", "wrote to x"),
    "is_a_little_off": ("device-vs-cpu", "y["),
    "has_a_wrong_gradient": ("device-vs-cpu", "the gradient of x["),
    "launches_on_the_default_stream": ("wrong-stream", "y["),
    "clears_on_the_default_stream": ("wrong-stream", "y["),
    # On a GPU these give whatever they give. The stand-in makes each of them certain.
    "lacks_a_barrier": ("repeat", "y["),
    "shuffles_in_one_branch": ("crash", "launch failure"),
    "captures_a_tensor": ("contract", "a kernel launch failed"),
    "reads_device_memory_on_the_host": ("crash", "forward read the inaccessible address"),
}


@pytest.fixture
def check(command, faulty, stand_in):
    def run(*arguments, status, env=stand_in, plugin=faulty):
        words = "check", plugin, "--device", "cuda", "--json", *arguments
        return json.loads(command(*words, status=status, env=env).stdout)

    return run


def test_a_sound_kernel_passes(check):
    report = check("--op", "sound", status=0)
    assert report["findings"] == []
    assert report["operators"][0]["cases"] > 40


@pytest.mark.parametrize("op", FAULTS)
def test_each_fault_is_found_and_named(check, op):
    findings = check("--op", op, "--cases", 1, status=1)["findings"]
    (fault,) = (finding for finding in findings if finding["severity"] == "fault")
    assert fault["check"] == FAULTS[op][0]
    assert FAULTS[op][1] in fault["message"]
    assert " --device cuda:0 " in fault["replay"]


def test_checking_nothing_is_no_pass(check, stand_in, examples):
    no_device = {**stand_in, "STAND_IN_DEVICES": "0"}
    (finding,) = check("--op", "sound", status=1, env=no_device)["findings"]
    assert "there is no CUDA device" in finding["message"]
    (finding,) = check(status=1, plugin=examples / "gemm.so")["findings"]
    assert "no operators with CUDA kernels" in finding["message"]
