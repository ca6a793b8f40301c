"""`opdock check` as people and CI servers use it: reports, replay and mistakes."""

import os
import pty
import shlex
import subprocess
from xml.etree import ElementTree

import pytest


def test_the_terminal_report_says_what_where_and_how_to_go_on(command, fixtures):
    plugin = fixtures / "broken_backward.so"
    text = command("check", plugin, "--op", "off_by_two_percent", status=1).stdout
    assert "off_by_two_percent  failed" in text
    assert "fault [gradient] the gradient of x[" in text
    assert all(f"\n      {label} " in text for label in ("call", "kernel", "fix", "replay"))
    assert text.splitlines()[-1].startswith("failed: 1 operator, 1 fault, 0 warnings, seed 0")
    assert "\033" not in text
    assert "\r" not in text


@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_terminal_gets_progress_and_colour(build, fixtures, no_color):
    ours, theirs = pty.openpty()
    words = [build / "tools" / "opdock", "check", fixtures / "variant.so", "--max-cases", "3"]
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": no_color}
    subprocess.run(words, stdout=theirs, env=environment, check=True)
    os.close(theirs)
    text = b""
    while b"seed 0" not in text:
        text += os.read(ours, 4096)
    os.close(ours)
    assert b"2/3\r" in text
    assert (b"\033[1;32mpassed" in text) == (not no_color)


def test_reports_do_not_depend_on_how_many_cases_run_at_once(check, fixtures):
    arguments = fixtures / "broken_memory.so", "--op", "skips_negative_values", "--seed", 7
    assert check(*arguments, "-j", 1)["findings"] == check(*arguments, "-j", 5)["findings"]


@pytest.mark.parametrize(
    ("plugin", "op", "sample"),
    [
        ("broken_memory", "reads_past_wide_rows", None),
        ("broken_backward", "divides_by_zero_value", "x=float64[n,n](0,1)"),
        ("broken_results", "shadowed_kernel", None),
    ],
)
def test_the_replay_command_shows_the_same_again(check, fixtures, tmp_path, plugin, op, sample):
    path = tmp_path / "it's $a plugin.so"
    path.symlink_to(fixtures / f"{plugin}.so")
    extra = ["--sample", sample] if sample else []
    (finding,) = check(path, "--op", op, "--seed", 3, *extra)["findings"]
    debugger, _, words = finding["replay"].partition(" --args ")
    assert shlex.split(debugger)[0] == "gdb"
    done = subprocess.run(words, shell=True, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert finding["message"] in done.stdout + done.stderr


def test_it_waits_for_no_child_but_its_own(build, fixtures):
    line = 'exec "$0" check "$1" --max-cases 2 > >(cat)'
    words = ["bash", "-c", line, build / "tools" / "opdock", fixtures / "variant.so"]
    assert b"passed" in subprocess.run(words, capture_output=True, timeout=600, check=True).stdout


def test_junit_holds_any_text(command, fixtures, tmp_path):
    path = tmp_path / "report.xml"
    command("check", fixtures / "broken_results.so", "--max-cases", 1, "--junit", path, status=1)
    suite = ElementTree.parse(path).getroot().find("testsuite")
    cases = {case.get("name"): case for case in suite}
    assert int(suite.get("tests")) == len(cases)
    assert int(suite.get("failures")) == len(suite.findall("testcase/failure"))
    assert cases["(plugin)"].find("failure") is None
    assert cases["refuses_all_probes"].find("failure").get("type") == "unchecked"
    assert cases["refuses_its_sample"].find("failure").get("message").endswith('never <"&??> é')
    assert "missing-backward" in cases["lacks_backward"].findtext("system-out")


def test_a_plugin_is_found_by_name_or_in_this_folder(check, fixtures):
    named = check("variant", "--max-cases", 1, status=0, env={"OPDOCK_PLUGIN_PATH": fixtures})
    assert named["path"] == str(fixtures / "variant.so")
    assert check("variant.so", "--max-cases", 1, status=0, cwd=fixtures)["plugin"] == "variant"


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["nonesuch"], 1, "there is no plugin 'nonesuch'"),
        (["./nonesuch.so"], 1, "No such file"),
        (["variant.so", "--against", "./nonesuch.so"], 1, "No such file"),
        (["variant.so", "--op", "scael"], 2, "only scale"),
        (["variant.so", "--max-cases", "1", "--junit", "/nonesuch/a.xml"], 1, "/nonesuch/a.xml"),
        (["variant.so", "--case", "5000"], 2, "no case 5000"),
        (["variant.so", "--timeout", "0"], 2, "--timeout"),
        (["awkward.so", "--sample", "float32[2]"], 2, "--op"),
    ],
)
def test_mistakes(command, fixtures, arguments, status, words):
    assert words in command("check", *arguments, status=status, cwd=fixtures).stderr
