"""The system toolkit, on this host and on hosts that deny access."""

import json
import os
import socket

import psutil
import pytest

from tidegate.errors import Fail
from tidegate_workers.toolkits import system

RELEASE = os.uname().release


def denied(*args, **kwargs):
    raise PermissionError


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]


@pytest.fixture
def kernel_files(tmp_path, monkeypatch):
    monkeypatch.setattr(system, "VULNERABILITIES", tmp_path)
    return tmp_path


def test_every_tool_is_registered_as_a_read():
    impacts = {}

    class Recorder:
        def tool(self, impact):
            return lambda function: impacts.update({function.__name__: impact})

    system.add_to(Recorder())
    names = ["disk_usage", "listening_ports", "kernel_version", "cpu_vulnerabilities", "environment_secrets"]
    assert impacts == dict.fromkeys(names, "observe")


def test_every_result_survives_json_exactly(monkeypatch, port):
    monkeypatch.setenv(os.fsdecode(b"CAF\xe9_TOKEN"), "hunter2")
    for result in (
        system.disk_usage(),
        system.listening_ports(),
        system.kernel_version(),
        system.cpu_vulnerabilities(system.kernel_version().release),
        system.environment_secrets(),
    ):
        encoded = json.dumps(result.model_dump(), allow_nan=False, ensure_ascii=False).encode()
        assert type(result).model_validate_json(encoded) == result


def test_the_root_filesystem_is_listed():
    (root,) = (disk for disk in system.disk_usage().disks if disk.mount == "/")
    assert root.total_bytes == psutil.disk_usage("/").total
    assert 0 <= root.percent_used <= 100


@pytest.mark.parametrize("call", ["disk_usage", "disk_partitions"])
def test_a_disk_that_cannot_be_read_is_reported(monkeypatch, call):
    monkeypatch.setattr(psutil, call, denied)
    usage = system.disk_usage()
    assert not usage.complete
    assert "access denied" in usage.note


def test_a_listening_socket_is_listed_with_its_process(port):
    (found,) = (p for p in system.listening_ports().ports if (p.protocol, p.port) == ("tcp", port))
    assert (found.address, found.loopback, found.pid) == ("127.0.0.1", True, os.getpid())
    assert found.process == psutil.Process().name()


def test_a_bound_udp_socket_is_listed_and_an_outgoing_connection_is_not(port):
    with socket.socket(type=socket.SOCK_DGRAM) as udp, socket.create_connection(("127.0.0.1", port)) as outgoing:
        udp.bind(("127.0.0.1", 0))
        listed = {(p.protocol, p.port) for p in system.listening_ports().ports}
        assert ("udp", udp.getsockname()[1]) in listed
        assert ("tcp", outgoing.getsockname()[1]) not in listed


def test_where_the_socket_table_is_denied_own_ports_are_listed_as_incomplete(monkeypatch, port):
    def as_on_macos(kind):
        raise psutil.AccessDenied

    monkeypatch.setattr(psutil, "net_connections", as_on_macos)
    found = system.listening_ports()
    assert port in [p.port for p in found.ports]
    assert not found.complete
    assert "access denied" in found.note


@pytest.mark.parametrize(
    ("detail", "status"),
    [
        ("Not affected", "not_affected"),
        ("Mitigation: PTI", "mitigated"),
        ("KVM: Mitigation: VMX disabled", "mitigated"),
        ("Mitigation: Enhanced IBRS; PBRSB-eIBRS: Not affected", "mitigated"),
        ("Mitigation: Clear CPU buffers; SMT vulnerable", "vulnerable"),
        ("Vulnerable: No microcode", "vulnerable"),
        ("Unknown: Dependent on hypervisor status", "unknown"),
    ],
)
def test_the_kernels_words_are_classified_and_kept(kernel_files, detail, status):
    (kernel_files / "mds").write_text(f"{detail}\n")
    found = system.cpu_vulnerabilities(RELEASE)
    assert found.complete
    assert found.vulnerabilities == [system.Vulnerability(name="mds", status=status, detail=detail)]


def test_a_vulnerability_that_cannot_be_read_is_unknown(kernel_files):
    (kernel_files / "mds").mkdir()
    found = system.cpu_vulnerabilities(RELEASE)
    assert not found.complete
    assert [v.status for v in found.vulnerabilities] == ["unknown"]


def test_a_system_with_no_vulnerability_data_says_so(kernel_files):
    kernel_files.rmdir()
    found = system.cpu_vulnerabilities(RELEASE)
    assert not found.complete
    assert "offers no data" in found.note


def test_another_kernels_release_fails():
    with pytest.raises(Fail, match=r'only of that one, not of "0\.01"'):
        system.cpu_vulnerabilities("0.01")


@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        ("GITHUB_TOKEN", "hunter2", "name"),
        ("AWS_SECRET_ACCESS_KEY", "/hunter2", "name"),
        ("OPENAI_API_KEY", "hunter2", "name"),
        ("PGPASSWORD", "hunter2", "name"),
        ("MYSQL_PWD", "hunter2", "name"),
        ("db.password", "hunter2", "name"),
        ("DATABASE_URL", "postgres://shop:hunter2@localhost/shop", "password_in_value"),
        ("CACHE", "redis://:hunter2@localhost", "password_in_value"),
        ("DSN", "host=localhost password=hunter2", "password_in_value"),
        ("DEPLOY", "-----BEGIN PRIVATE KEY-----\nhunter2", "private_key"),
    ],
)
def test_a_secret_is_named_and_its_value_is_never_shown(monkeypatch, name, value, reason):
    monkeypatch.setenv(name, value)
    found = system.environment_secrets()
    assert system.Secret(name=name, reason=reason) in found.secrets
    assert "hunter2" not in found.model_dump_json()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("PWD", "/no/such/folder"),
        ("OLDPWD", "/no/such/folder"),
        ("SSH_AUTH_SOCK", "agent.sock"),
        ("GIT_ASKPASS", "prompt"),
        ("KEYBOARD", "us"),
        ("MAX_TOKENS", "4096"),
        ("TOKENIZERS_PARALLELISM", "auto"),
        ("DB_PASSWORD_FILE", "password.txt"),
        ("GOOGLE_APPLICATION_CREDENTIALS", __file__),
        ("STRIPE_PUBLIC_KEY", "pk"),
        ("GITHUB_TOKEN", ""),
        ("USE_AUTH", "true"),
        ("DATABASE_URL", "postgres://shop@localhost:5432/a@b"),
    ],
)
def test_what_only_resembles_a_secret_is_not_named(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    assert name not in [secret.name for secret in system.environment_secrets().secrets]
