"""The embedded Redis, with real servers and real processes that hold it."""

import os
import shutil
import signal
import stat
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import psutil
import pytest
import redis
from kombu import Connection

from tidegate.errors import Unavailable
from tidegate.local.binary import server_binary
from tidegate.local.embedded import EmbeddedRedis
from tidegate.local.keeper import SERVER_LOCK, SETTINGS, try_lock

HOLDER = """
import os, sys
from pathlib import Path
from tidegate.local.embedded import EmbeddedRedis

print("imported", flush=True)
for command in sys.stdin:
    match command.strip():
        case "open":
            embedded = EmbeddedRedis(Path(sys.argv[1]))
            embedded.open()
        case "close":
            embedded.close()
        case "churn":
            import redis
            for _ in range(8):
                with EmbeddedRedis(Path(sys.argv[1])) as embedded, redis.from_url(embedded.url) as client:
                    client.incr("visits")
        case "fork":
            if os.fork() == 0:
                embedded.close()
                sys.stdin.read()
                os._exit(0)
    print("done", flush=True)
"""


class Holder:
    """Another process, which opens and closes the server when told to."""

    def __init__(self, home: Path) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-c", HOLDER, home],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        assert self.process.stdout.readline() == "imported\n"

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


def tell(command: str, *holders: Holder) -> None:
    for holder in holders:
        print(command, file=holder.process.stdin, flush=True)
    for holder in holders:
        assert holder.process.stdout.readline() == "done\n"


@pytest.fixture
def home(tmp_path: Path) -> Path:
    return tmp_path.resolve() / "home"


@pytest.fixture
def new_holder(home: Path) -> Iterator[Callable[[], Holder]]:
    holders: list[Holder] = []

    def start() -> Holder:
        holders.append(Holder(home))
        return holders[-1]

    yield start
    for holder in holders:
        with holder.process:
            holder.kill()


def until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        with suppress(redis.ConnectionError):
            if condition():
                return
        time.sleep(0.01)
    pytest.fail("The condition never held.")


def call(home: Path, *command: str):
    with redis.from_url(EmbeddedRedis(home).url, decode_responses=True) as client:
        return client.execute_command(*command)


def server_of(home: Path) -> psutil.Process:
    return psutil.Process(call(home, "INFO")["process_id"])


def processes_in(home: Path) -> list[psutil.Process]:
    """Keepers and servers both work in the data folder."""
    return [p for p in psutil.process_iter(["cwd"]) if (p.info["cwd"] or "").startswith(str(home / "redis"))]


def use_server(script: str, folder: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    (folder / "redis-server").write_text(script)
    (folder / "redis-server").chmod(0o700)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")


def test_data_survives_a_stop_and_no_process_is_left(home):
    with EmbeddedRedis(home):
        call(home, "SET", "order", "A-17")
        assert len(processes_in(home)) == 2
    assert processes_in(home) == []
    with EmbeddedRedis(home):
        assert call(home, "GET", "order") == "A-17"


def test_every_write_is_flushed_and_nothing_is_evicted(home):
    with EmbeddedRedis(home) as embedded, redis.from_url(embedded.url, decode_responses=True) as client:
        wanted = {"appendonly": "yes", "appendfsync": "always", "maxmemory-policy": "noeviction", "save": ""}
        assert wanted.items() <= client.config_get().items()
        assert client.config_get("dir") == {"dir": str(home / "redis")}


def test_open_returns_only_once_the_data_is_loaded(home):
    with EmbeddedRedis(home):
        call(home, "EVAL", "for n = 1, 200000 do redis.call('SET', n, n) end", "0")
    with EmbeddedRedis(home):
        assert call(home, "DBSIZE") == 200_000


@pytest.mark.parametrize("name", ["home", "deep/" * 40 + "home", "my home", "café", "a?b#c%20'\""])
def test_any_home_gets_a_plain_url_that_only_its_owner_can_reach(tmp_path, name):
    home = tmp_path / name
    with EmbeddedRedis(home) as embedded:
        socket = Path(embedded.url.removeprefix("unix://"))
        assert quote(str(socket)) == str(socket)
        assert len(bytes(socket)) < 104
        for path in (home, home / "redis", socket.parent, socket):
            assert stat.S_IMODE(path.stat().st_mode) == 0o700
        assert server_of(home).net_connections("inet") == []
        with Connection(f"redis+socket://{socket}") as broker:
            assert broker.default_channel.client.ping()
    assert not socket.exists()


def test_a_home_has_one_url_whatever_it_is_called(home, tmp_path):
    (tmp_path / "link").symlink_to(home)
    assert EmbeddedRedis(tmp_path / "link").url == EmbeddedRedis(home).url


def test_an_open_data_folder_is_made_private(home):
    (home / "redis").mkdir(parents=True)
    (home / "redis").chmod(0o777)
    with EmbeddedRedis(home):
        assert stat.S_IMODE((home / "redis").stat().st_mode) == 0o700


def test_another_users_folder_is_refused(home, monkeypatch):
    (home / "redis").mkdir(parents=True)
    server_binary()
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    with pytest.raises(Unavailable, match="belongs to another user"):
        EmbeddedRedis(home).open()


def test_a_home_that_is_a_file_is_refused(home):
    home.touch()
    with pytest.raises(Unavailable, match="Set TIDEGATE_HOME"):
        EmbeddedRedis(home).open()


def test_opening_or_closing_twice_is_harmless_and_holds_in_one_process_are_separate(home):
    first = EmbeddedRedis(home)
    first.open()
    first.open()
    with EmbeddedRedis(home):
        first.close()
        first.close()
        assert call(home, "PING")
    with first:
        assert call(home, "PING")
    assert processes_in(home) == []


def test_ten_racing_openers_share_one_server_which_outlives_all_but_the_last(home, new_holder):
    holders = [new_holder() for _ in range(10)]
    tell("open", *holders)
    server = server_of(home)
    assert len(processes_in(home)) == 2
    tell("close", *holders[:7])
    assert server_of(home) == server
    tell("close", *holders[7:])
    assert processes_in(home) == []


def test_an_opener_never_gets_a_server_that_is_stopping(home, new_holder):
    tell("churn", new_holder(), new_holder(), new_holder())
    assert processes_in(home) == []
    with EmbeddedRedis(home):
        assert call(home, "GET", "visits") == "24"


def test_the_server_stops_cleanly_when_its_last_holder_is_killed(home, new_holder):
    holder = new_holder()
    tell("open", holder)
    holder.kill()
    until(lambda: not processes_in(home))
    assert "ready to exit" in EmbeddedRedis(home).log.read_text()


def test_a_forked_child_does_not_hold_the_server(home, new_holder):
    holder = new_holder()
    tell("open", holder)
    tell("fork", holder)
    (child,) = psutil.Process(holder.process.pid).children()
    assert call(home, "PING")
    holder.kill()
    until(lambda: not processes_in(home))
    assert child.status() != psutil.STATUS_ZOMBIE


def test_ctrl_c_in_the_first_holders_terminal_does_not_reach_the_server(home, new_holder):
    holder = new_holder()
    tell("open", holder)
    with EmbeddedRedis(home):
        server = server_of(home)
        assert all(os.getsid(process.pid) != holder.process.pid for process in processes_in(home))
        os.killpg(holder.process.pid, signal.SIGINT)
        holder.process.wait()
        assert server_of(home) == server


def test_a_killed_server_comes_back_with_what_it_acknowledged(home):
    with EmbeddedRedis(home):
        call(home, "SET", "order", "A-17")
        server = server_of(home)
        server.kill()
        until(lambda: server_of(home) != server)
        until(lambda: call(home, "GET", "order") == "A-17")
    assert processes_in(home) == []


def test_a_killed_keeper_is_replaced(home):
    with EmbeddedRedis(home):
        call(home, "SET", "order", "A-17")
        keeper = server_of(home).parent()
        keeper.kill()
        until(lambda: keeper not in (found := processes_in(home)) and len(found) == 2 and call(home, "GET", "order"))
    assert processes_in(home) == []


@pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere the next holder to close stops the server.")
def test_the_server_ends_when_its_keeper_and_holder_are_killed_together(home, new_holder):
    holder = new_holder()
    tell("open", holder)
    holder.process.send_signal(signal.SIGSTOP)
    server_of(home).parent().kill()
    holder.kill()
    until(lambda: not processes_in(home))


def test_a_server_that_outlived_its_keeper_is_used_and_stopped_not_doubled(home):
    with EmbeddedRedis(home) as embedded:
        settings = {**SETTINGS, "unixsocket": embedded.url.removeprefix("unix://")}
    arguments = [word for name, value in settings.items() for word in (f"--{name}", value)]
    with (home / "redis" / SERVER_LOCK).open("r+") as lock:
        assert try_lock(lock.fileno())
        orphan = subprocess.Popen([server_binary(), *arguments], cwd=home / "redis", stdin=lock)
    try:
        with embedded:
            assert server_of(home).pid == orphan.pid
            assert len(processes_in(home)) == 2
        assert orphan.wait(timeout=60) == 0
    finally:
        orphan.kill()


def test_a_socket_that_was_swept_away_comes_back(home):
    with EmbeddedRedis(home) as embedded:
        Path(embedded.url.removeprefix("unix://")).unlink()
        until(lambda: call(home, "PING"))


def test_deleting_the_home_ends_its_server(home):
    with EmbeddedRedis(home):
        # The holder may make a lock file anew while the folder is being emptied.
        shutil.rmtree(home, ignore_errors=True)
    until(lambda: not processes_in(home))


def test_damaged_data_is_reported_in_the_servers_words_and_left_alone(home):
    with EmbeddedRedis(home):
        call(home, "SET", "order", "A-17")
    (file,) = (path for path in home.rglob("*.aof") if b"A-17" in path.read_bytes())
    damaged = b"*1\r\nnonsense\r\n" + file.read_bytes()
    file.write_bytes(damaged)
    with pytest.raises(Unavailable, match=r"(?s)did not start.*server\.log.*Bad file format"):
        EmbeddedRedis(home).open()
    assert processes_in(home) == []
    assert file.read_bytes() == damaged


def test_a_server_that_cannot_be_run_is_reported(home, tmp_path, monkeypatch):
    use_server("not a program", tmp_path, monkeypatch)
    with pytest.raises(Unavailable, match="could not be run"):
        EmbeddedRedis(home).open()


def test_a_locale_that_is_not_installed_does_not_matter(home, monkeypatch):
    monkeypatch.setenv("LC_ALL", "xx_XX.UTF-8")
    with EmbeddedRedis(home):
        assert call(home, "PING")
