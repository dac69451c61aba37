"""The files toolkit stays under its root, and has the impact that its arguments say."""

import os
import threading

import pytest

from tidegate import App, Fail, Refused
from tidegate_workers.toolkits import files


@pytest.fixture
def root(tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/secret").write_text("secret")
    (tmp_path / "root").mkdir()
    (tmp_path / "root/a").write_text("one")
    yield tmp_path / "root"
    assert {path.name: path.read_text() for path in (tmp_path / "outside").iterdir()} == {"secret": "secret"}


def tools_of(root, **options):
    app = App("files")
    files.add_to(app, root=root, **options)
    return app.tools


def test_creating_needs_operate_and_overwriting_override(root):
    app = App("files")
    files.add_to(app, root=root, prefix="my_", queue="disk")

    def plan(**args):
        write = {"tool": "my_write_file", "args": {"path": "new/b", "content": "two", **args}}
        read = {"tool": "my_read_file", "args": {"path": "${steps.write.path}"}}
        return {"steps": {"write": write, "read": read}, "output": "${steps.read.content}"}

    with app.test() as trial:
        with pytest.raises(Refused):
            trial.start(plan())
        assert trial.start(plan(), intent="operate").result(30) == "two"
        assert trial.start(plan(mode="append"), intent="operate").result(30) == "twotwo"
        with pytest.raises(Refused):
            trial.start(plan(mode="overwrite"), intent="operate")
        assert trial.start(plan(mode="overwrite"), intent="override").result(30) == "two"


@pytest.mark.parametrize("path", ["../outside/secret", "{outside}/secret", "door/secret", "./a", "a/", "", "a\0"])
def test_no_tool_reaches_past_the_root(root, path):
    (root / "door").symlink_to(root.parent / "outside")
    tools, path = tools_of(root), path.format(outside=root.parent / "outside")
    for name, *args in [
        ("read_file", path),
        ("list_files", path),
        ("make_folder", path),
        ("delete_file", path, True),
        ("move_file", path, "b"),
        ("move_file", "a", path, True),
        *(("write_file", path, "x", mode) for mode in ("create", "append", "overwrite")),
    ]:
        with pytest.raises(Fail):
            tools[name](*args)


def test_links_and_pipes_are_never_read_or_written_through(root):
    (root / "soft").symlink_to(root.parent / "outside/secret")
    (root / "dangling").symlink_to(root.parent / "outside/new")
    (root / "hard").hardlink_to(root.parent / "outside/secret")
    os.mkfifo(root / "pipe")
    tools = tools_of(root)
    for name in ("soft", "dangling", "hard", "pipe"):
        for tool, *args in [("read_file",), ("write_file", "x", "append"), ("write_file", "x", "create")]:
            with pytest.raises(Fail):
                tools[tool](name, *args)
    assert tools_of(root, hard_links=True)["read_file"]("hard").content == "secret"
    tools["write_file"]("hard", "x", "overwrite")
    (root / "tree").mkdir()
    (root / "tree/door").symlink_to(root.parent / "outside")
    tools["move_file"]("soft", "tree/soft")
    assert (root / "tree/soft").is_symlink()
    tools["delete_file"]("tree", recursive=True)
    assert not (root / "tree").exists()


def test_a_folder_swapped_for_a_link_during_calls_leaks_nothing(root):
    (root / "real").mkdir()
    (root / "real/secret").write_text("harmless")
    (root / "link").symlink_to(root.parent / "outside")
    read, over = tools_of(root)["read_file"], threading.Event()

    def swap():
        while not over.is_set():
            for name in ("real", "link"):
                (root / name).rename(root / "here")
                (root / "here").rename(root / name)

    swapper = threading.Thread(target=swap)
    swapper.start()
    try:
        for _ in range(1000):
            try:
                assert read("here/secret").content == "harmless"
            except Fail:
                continue
    finally:
        over.set()
        swapper.join()


def test_long_files_and_folders_come_in_parts(root):
    (root / "b").write_text("aé€😀" * 5)
    (root / "c").write_bytes(b"\xff\x00")
    tools = tools_of(root, max_bytes=5, max_entries=2)
    text, offset = "", 0
    while offset is not None:
        part = tools["read_file"]("b", offset)
        text, offset = text + part.content, part.next_offset
    assert text == "aé€😀" * 5
    first = tools["list_files"]()
    rest = tools["list_files"](after=first.next_after)
    assert ([entry.path for entry in first.entries + rest.entries], rest.next_after) == (["a", "b", "c"], None)
    assert tools["read_file"]("c", encoding="base64").content == "/wA="
    with pytest.raises(Fail, match="base64"):
        tools["read_file"]("c")
    with pytest.raises(Fail, match="may write 5"):
        tools["write_file"]("d", "123456")


def test_nothing_is_replaced_unasked(root):
    tools = tools_of(root)
    tools["write_file"]("full/b", "two")
    tools["make_folder"]("empty")
    for name, *args in [
        ("write_file", "a", "x"),
        ("move_file", "full/b", "a"),
        ("move_file", "full", "empty"),
        ("move_file", "full", "full/inner"),
        ("delete_file", "full"),
        ("delete_file", ".", True),
    ]:
        with pytest.raises(Fail):
            tools[name](*args)
    assert sorted(path.name for path in root.rglob("*")) == ["a", "b", "empty", "full"]
    tools["move_file"]("full", "moved")
    tools["move_file"]("moved/b", "a", overwrite=True)
    assert (root / "a").read_text() == "two"
    (root / "a").chmod(0o600)
    tools["write_file"]("a", "three", "overwrite")
    assert (root / "a").stat().st_mode & 0o777 == 0o600
    assert set(tools_of(root, read_only=True)) == {"read_file", "list_files"}


def test_an_error_after_a_change_is_not_a_fail(root):
    with pytest.raises(OSError, match="too long"):
        tools_of(root)["write_file"]("made/" + "x" * 300, "x")
    assert (root / "made").is_dir()
