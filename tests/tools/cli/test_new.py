"""`opdock new` refuses what would not build, and overwrites nothing."""

import pytest


@pytest.mark.parametrize("name", ["", "2d", "a b", "a/b", "x'); error('", "test", "n" * 65])
def test_a_name_that_would_not_build_is_refused(command, tmp_path, name):
    assert "name" in command("new", name, cwd=tmp_path, status=2).stderr
    assert not list(tmp_path.iterdir())


def test_an_existing_folder_is_left_alone(command, tmp_path):
    command("new", "demo", cwd=tmp_path)
    (tmp_path / "demo/demo.c").write_text("mine")
    assert "exists already" in command("new", "demo", cwd=tmp_path, status=1).stderr
    assert (tmp_path / "demo/demo.c").read_text() == "mine"
