import pytest


@pytest.fixture
def convert(command, build, tmp_path):
    """Has the command read a file (or these bytes) and write it again, and returns the new path."""

    def run(source, ending, *words, op="copy", status=0, **options):
        if isinstance(source, bytes):
            (tmp_path / "input").write_bytes(source)
            source = tmp_path / "input"
        target = tmp_path / f"output{ending}"
        probe = build / "tests" / "tools" / "cli" / "probe.so"
        done = command("run", probe, op, source, "-o", target, *words, status=status, **options)
        return done.stderr if status else target

    return run


@pytest.fixture
def refusal(convert, tmp_path):
    """The message with which the command refuses a file."""

    def run(source, *words, ending=".npz", **options):
        message = convert(source, ending, *words, status=1, **options)
        assert not [*tmp_path.glob("output*"), *tmp_path.glob(".*")]
        return message

    return run
