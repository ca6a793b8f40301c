"""Runs clang-tidy once on each tracked source, however many times the build compiles it.

Usage: tidy.py BUILD_FOLDER [PART_OF_A_PATH...]

Nearly all the time goes on the analyser, in functions with more paths than it can follow.
$OPDOCK_ANALYSER_STEPS says after how many steps it leaves each of them.
"""

import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
COMPILERS = {
    ".c": "cc -std=c11 -D_GNU_SOURCE",
    ".cc": "c++ -std=c++20",
    ".cu": "c++ -x c++ -std=c++20",  # as the shim of tests/cuda compiles them
}
INCLUDED = [
    "abi",
    "sdk",
    "host",
    "plugins",
    "tests/cuda/simulated",
    "tests/cuda/shim",
    "tests/support",
]
STEPS = int(os.environ.get("OPDOCK_ANALYSER_STEPS", "225000"))  # The default is clang's.
ARGUMENTS = ["-Wno-everything", "-Xclang", "-analyzer-config", "-Xclang", f"max-nodes={STEPS}"]


def compile_commands(build: Path) -> list[dict[str, str]]:
    """One for each source: the build's own, where it has one."""
    built = {}
    for entry in reversed(json.loads((build / "compile_commands.json").read_text())):
        built[(build / entry["file"]).resolve()] = entry
    mxnet = build / "tests/mxnet/11/mxnet/include"  # once the tests have fetched it
    sources = [f"*{suffix}" for suffix in COMPILERS] + ([] if mxnet.exists() else [":!tests/mxnet"])
    sources.append(":!example_ops/run_package.cc")  # It needs torch's headers.
    sources.append(":!example_ops/run_onnx.c")  # It needs ONNX Runtime's.
    tracked = subprocess.check_output(["git", "ls-files", *sources], cwd=ROOT, text=True)
    headers = " ".join(f"-I{os.path.relpath(ROOT / part, build)}" for part in INCLUDED)
    headers += f" -isystem {os.path.relpath(mxnet, build)}"
    headers += " -DBUILD_FOLDER=__FILE__"  # Any string will do.
    commands = []
    for name in tracked.splitlines():
        file = os.path.relpath(ROOT / name, build)
        command = f"{COMPILERS[Path(name).suffix]} {headers} {file}"
        commands.append(
            built.get(ROOT / name, {"directory": str(build), "file": file, "command": command})
        )
    return commands


def is_analysed(source: Path) -> bool:
    """The analyser cannot see what a launch writes. It follows no call into another file, so in a
    test it would meet only inline functions, and only the SDK's have no other caller."""
    is_test = source.is_relative_to(ROOT / "tests")
    return source.suffix != ".cu" and (not is_test or source.is_relative_to(ROOT / "tests/sdk"))


def main() -> int:
    build = Path(sys.argv[1]).resolve()
    commands = compile_commands(build)
    with tempfile.TemporaryDirectory() as database, ThreadPoolExecutor(os.cpu_count()) as pool:
        (Path(database) / "compile_commands.json").write_text(json.dumps(commands))

        def is_clean(entry: dict[str, str]) -> bool:
            tidy = ["clang-tidy", "--quiet", "-p", database]
            tidy += [f"--extra-arg={argument}" for argument in ARGUMENTS]
            off = [] if is_analysed((build / entry["file"]).resolve()) else ["-clang-analyzer-*"]
            if entry["file"].endswith("cuda/declarations.c"):  # NVIDIA names parameters otherwise
                off.append("-readability-inconsistent-declaration-parameter-name")
            tidy += [f"--checks={','.join(off)}"] if off else []
            done = subprocess.run([*tidy, build / entry["file"]], capture_output=True, text=True)
            if done.returncode:
                print(done.stdout or done.stderr, flush=True)
            return done.returncode == 0

        wanted = [
            entry for entry in commands if any(w in entry["file"] for w in sys.argv[2:] or [""])
        ]
        return 0 if all(list(pool.map(is_clean, wanted))) else 1


if __name__ == "__main__":
    sys.exit(main())
