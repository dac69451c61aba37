"""Only evidence moves a run, and anyone with the public keys can tell which entry is none."""

import json
import shutil
from base64 import b64encode

import pytest
from msgspec.structs import replace

from tests.harness import Fleet
from tests.integration.workflows import World, act, echo, make_app
from tests.stage import LostPost, staged
from tidegate import BadInput
from tidegate.evidence import verify_export
from tidegate.kernel.entries import Claim, Decision, Input, Resolution, encode
from tidegate.keys import Keyring, Signer
from tidegate.ledger import names
from tidegate.node import Node
from tidegate.settings import Settings

STEPS = {"it": act("a"), "next": act("b", after="it")}
VALUE = {"text": "café ✓ 😀 \u2028 \x7f </a>", "numbers": [1e16, 1.5e-7, 1.0, 2**62]}


@pytest.fixture
def stage(folder):
    with staged(make_app(World()), folder) as made:
        yield made


def trusted(stage):
    return stage.node.settings.home / "keys" / "trusted"


def trust(stage, signer, **limits):
    (trusted(stage) / f"{signer.key.id}.json").write_bytes(encode(replace(signer.key, **limits)))
    stage.node.signer.keyring.reread()


def push(stage, run, sealed):
    """Appends a line as someone with Redis's password could, and returns its position."""
    return stage.redis.rpush(names.keys_of(run.ref).log, b"%d %s" % (stage.now_ms * 1000, sealed)) - 1


def tempting(stage, held, kind):
    """Returns an entry that would end the step or the run, or widen its authority, if it were believed."""
    state = stage.state(held.run)
    return {
        "start": replace(state.start, grant=replace(state.start.grant, intent="override")),
        "input": Input(state.seen, state.frontier, "local", Resolution("it", (held.claim.nonce,), True)),
        "decision": Decision(state.seen, state.frontier, "succeeded"),
        "receipt": stage.receipt(held, result="false"),
    }[kind]


def spoil(stage, folder, how, run, entry):
    """Returns the entry sealed in a way that must not count."""
    own, other = stage.node.signer, Signer(folder / "other")
    match how:
        case "unsigned":
            return b"- - " + encode(entry)
        case "forged":
            return own.key.id.encode() + other.seal(run, entry)[12:]
        case "edited":
            return own.sign(run, b"{}").removesuffix(b"{}") + encode(entry)
        case "of another run":
            return own.seal(run._replace(id="another"), entry)
        case "of another app":
            return own.seal(run._replace(app="another"), entry)
        case "wrong role":
            needed = {"Start": "submit", "Input": "decide", "Decision": "coordinate", "Receipt": "work"}
            trust(stage, other, roles=tuple(set(needed.values()) - {needed[type(entry).__name__]}))
        case "wrong queue":
            trust(stage, other, queues=("mail",))
        case "revoked":
            trust(stage, other, revoked_ms=stage.now_ms - 1)
    return other.seal(run, entry)


REASONS = {
    "unsigned": "not signed",
    "forged": "signature does not match",
    "edited": "signature does not match",
    "of another run": "signature does not match",
    "of another app": "signature does not match",
    "wrong role": "lacks the role",
    "revoked": "had been revoked",
}
SPOILT = [(kind, how, why) for kind in ("start", "input", "decision", "receipt") for how, why in REASONS.items()]


def assert_named(stage, run, position, reason):
    live, offline = run.verify(), verify_export(list(run.export()), Keyring(trusted(stage)))
    assert live == offline
    assert (live.finished, live.fault.position) == (False, position)
    assert reason in live.fault.reason
    assert any(f"entry {position} is bad" in notice for notice in run.notices())


def assert_goes_on(stage, held):
    stage.settle(held, result="true")
    stage.advance(held.run)
    stage.finish(held.run, "next")
    report = held.run.show()
    assert (report["status"], report["intent"], report["steps"]["it"]["result"]) == ("succeeded", "operate", "true")


@pytest.mark.parametrize(("kind", "how", "reason"), [*SPOILT, ("receipt", "wrong queue", "does not speak for")])
def test_an_entry_that_is_no_evidence_moves_nothing_and_does_not_block_the_real_receipt(
    stage, folder, kind, how, reason
):
    run = stage.start(STEPS)
    held = stage.begin(run, "it")
    sealed = spoil(stage, folder, how, run.ref, tempting(stage, held, kind))
    if kind == "receipt":
        # Through the script, so that it also takes the slot that the real receipt expects.
        stage.settle(held, result="false", seal=lambda *_: sealed)
    else:
        push(stage, run, sealed)
    stage.advance(run)

    assert (run.status(), run.residual(), len(stage.lines(run))) == ("running", ["it", "next"], 4)
    assert_goes_on(stage, held)
    assert_named(stage, run, 3, reason)


@pytest.mark.parametrize("how", REASONS)
def test_a_run_whose_start_is_no_evidence_releases_nothing(stage, folder, how):
    start = stage.state(stage.start(STEPS)).start
    run = stage.start(STEPS)
    stage.redis.delete(*names.keys_of(run.ref)[2:4])
    push(stage, run, spoil(stage, folder, how, run.ref, start))

    stage.advance(run)

    assert (run.status(), len(stage.lines(run))) == ("waiting", 1)
    assert_named(stage, run, 0, REASONS[how])


@pytest.mark.parametrize("kind", ["start", "decision", "claim", "receipt", "input"])
def test_a_replayed_entry_counts_once(stage, kind):
    waits = {"one": {"signal": "go"}, "two": {"signal": "go", "after": "one"}}
    run = stage.start({"it": act("a"), **waits})
    stage.finish(run, "it")
    run.signal("go")
    before = run.show()
    line = next(line for line in stage.lines(run) if f'{{"kind":"{kind}"'.encode() in line)

    position = push(stage, run, line.split(b" ", 1)[1])
    stage.advance(run)

    assert (run.show()["steps"], len(stage.lines(run))) == (before["steps"], position + 1)
    run.signal("go")
    assert run.status() == "succeeded"
    assert_named(stage, run, position, "one start" if kind == "start" else "replay")


@pytest.mark.parametrize("change", [{"nonce": "0" * 24}, {"release": "0" * 32}, {"step": "next"}])
def test_a_well_signed_receipt_of_another_attempt_release_or_step_discharges_nothing(stage, change):
    run = stage.start(STEPS)
    held = stage.begin(run, "it")

    push(stage, run, stage.node.signer.seal(run.ref, replace(stage.receipt(held), **change)))

    assert run.residual() == ["it", "next"]
    assert_goes_on(stage, held)
    assert_named(stage, run, 3, "matches no attempt")


@pytest.mark.parametrize("step", ["it", "next"])
def test_a_forged_claim_discharges_nothing_and_does_not_hide_the_real_one(stage, step):
    run = stage.start(STEPS)
    offer = stage.offer(run, "it")
    push(stage, run, b"- - " + encode(Claim(step, 1, "f" * 24, "nobody", "operate")))
    assert run.residual() == ["it", "next"]

    stage.settle(stage.claim(offer), result="true")
    stage.recover()
    stage.finish(run, "next")

    assert (run.status(), run.verify().sound) == ("succeeded", False)


@pytest.mark.parametrize("line", [b"", b"junk", b"1 a b {", b"1 a b \xff\n", b"1 - - " + b"[" * 5000])
def test_a_line_that_is_no_entry_is_skipped_and_exported_as_it_is(stage, line):
    run = stage.start(STEPS)
    held = stage.begin(run, "it")

    stage.redis.rpush(names.keys_of(run.ref).log, line)

    assert_goes_on(stage, held)
    assert_named(stage, run, 3, "not a well-formed entry")


@pytest.mark.parametrize(("position", "named"), [(0, 0), (1, 1), (2, 4), (3, 3), (4, 4)])
def test_a_ledger_edited_in_place_is_decided_on_no_further(stage, position, named):
    """A claim is unsigned, so its edit shows at the next decision."""
    run = stage.start(STEPS | {"last": act("c", after="next")})
    stage.finish(run, "it")
    stage.finish(run, "next")
    lines = stage.lines(run)
    stage.redis.lset(names.keys_of(run.ref).log, position, lines[position][:-1] + b',"x":1}')

    state = stage.state(run)

    assert state.stalled
    assert run.verify().fault.position == named


@pytest.mark.parametrize("kind", ["input", "decision", "receipt"])
def test_an_unknown_key_makes_the_run_wait_visibly_and_go_on_once_it_is_trusted(stage, folder, kind):
    run = stage.start({"it": act("a")})
    held, other = stage.begin(run, "it"), Signer(folder / "other")
    push(stage, run, other.seal(run.ref, tempting(stage, held, kind)))
    stage.wait("1h")
    stage.recover(alive=())

    assert (run.status(), run.residual()) == ("waiting", ["it"])
    assert any(f"if the key {other.key.id} is yours" in notice for notice in run.notices())
    assert_named(stage, run, 3, "not trusted here")

    trust(stage, other)
    stage.recover(alive=())
    assert run.status() == "succeeded"
    assert run.verify().finished


def test_revoking_a_key_does_not_unverify_the_past_and_backdating_does_not_revive_it(stage, folder):
    other = Signer(folder / "other")
    past, run = stage.start({"it": act("a")}), stage.start(STEPS)
    trust(stage, other)
    stage.settle(stage.begin(past, "it"), seal=other.seal)
    stage.advance(past)

    trust(stage, other, revoked_ms=stage.now_ms)
    held = stage.begin(run, "it")
    stage.redis.rpush(names.keys_of(run.ref).log, b"1000 " + other.seal(run.ref, stage.receipt(held)))

    assert past.verify().finished
    assert_named(stage, run, 3, "had been revoked")


@pytest.mark.parametrize("copy", ["-copy.json", "zcopy.json"])
def test_a_stray_copy_of_a_keys_file_does_not_undo_its_revocation(folder, copy):
    key = Signer(folder / "home").key
    (folder / copy).write_bytes(encode(key))
    (folder / "key.json").write_bytes(encode(replace(key, revoked_ms=0)))

    assert Keyring(folder).find(key.id).revoked_ms == 0


@pytest.mark.parametrize("change", [{"public": b64encode(b"short").decode()}, {"roles": ["root"]}, {"revoked": 1}])
def test_a_mistaken_key_file_is_named_and_not_half_trusted(folder, change):
    key = Signer(folder / "home").key
    (folder / "key.json").write_text(json.dumps(json.loads(encode(key)) | change))

    with pytest.raises(BadInput, match=r"key\.json is not a trusted key's file"):
        Keyring(folder).find(key.id)


@pytest.fixture
def resumed(stage):
    """A run that failed, was resumed and succeeded."""
    run = stage.start({"it": echo(VALUE)})
    stage.finish(run, "it", "fail", error="no")
    run.resume()
    stage.finish(run, "it", result=VALUE)
    return run


def test_an_export_cut_short_at_any_byte_never_verifies_as_finished(stage, resumed):
    whole, keyring = "".join(resumed.export()).encode().rstrip(b"\n"), Keyring(trusted(stage))

    def verify(length):
        return verify_export(whole[:length].decode(errors="surrogateescape").split("\n"), keyring)

    cuts = [verify(length) for length in range(len(whole))]

    assert not any(cut.finished for cut in cuts)
    assert any(cut.sound and cut.status == "failed" for cut in cuts)
    assert verify(len(whole)).finished


def test_verify_names_an_exported_line_that_was_edited_removed_repeated_moved_or_swapped(stage, resumed):
    lines, keyring = list(resumed.export()), Keyring(trusted(stage))
    foreign = next(stage.start(STEPS).export())

    for at, line in enumerate(lines):
        row = json.loads(line)
        before, after = lines[:at], lines[at + 1 :]
        spoilt = [
            [*before, json.dumps(row | {"entry": row["entry"] | {"x": 1}}), *after],
            [*before, json.dumps(row | {"at": row["at"] + 1}), *after],
            [*before, json.dumps(row | {"format": 2}), *after],
        ]
        spoilt += [[*before, *after], [*before, after[0], line, *after[1:]]] if after else []
        spoilt += [[*before, before[-1], line, *after], [*before, foreign, *after]] if before else []
        assert [verify_export(each, keyring).fault.position for each in spoilt] == [at] * len(spoilt)


RESAVED = {
    "CRLF": lambda line: line.replace("\n", "\r\n"),
    "blank lines": lambda line: line + "\n",
    "ASCII": lambda line: json.dumps(json.loads(line)),
    "UTF-8": lambda line: json.dumps(json.loads(line), ensure_ascii=False, separators=(",", ":")),
    "fields reordered": lambda line: json.dumps(dict(sorted(json.loads(line).items()))),
}


@pytest.mark.parametrize("how", RESAVED)
def test_an_export_that_another_program_saved_again_still_verifies(stage, resumed, how):
    assert verify_export(map(RESAVED[how], resumed.export()), Keyring(trusted(stage))) == resumed.verify()


def test_verify_exits_0_3_or_1_for_a_live_run(stage, folder, resumed):
    unfinished, bad = stage.start(STEPS), stage.start(STEPS)
    push(stage, bad, b"junk")
    shell = Fleet(folder, embedded=True)
    shell.redis_url = stage.ledger.url

    shell.cli("verify", resumed.id, env={"TIDEGATE_APP": ""})
    shell.cli("verify", unfinished.id, status=3, env={"TIDEGATE_APP": ""})
    assert "entry 2 is bad" in shell.cli("verify", bad.id, status=1, env={"TIDEGATE_APP": ""}).stdout


def test_a_file_is_verified_with_public_keys_alone_and_no_redis(stage, folder, resumed):
    (folder / "audit").mkdir()
    auditor, lines = Fleet(folder / "audit", embedded=True), list(resumed.export())
    keys = shutil.copytree(trusted(stage), auditor.folder / "public")

    def verify(text, *options, status):
        (auditor.folder / "run.jsonl").write_text(text, encoding="utf-8-sig", newline="\r\n")
        return auditor.json("verify", "run.jsonl", *options, status=status)

    assert verify("".join(lines), "--keys", keys, status=0)["frontier"] == resumed.show()["frontier"]
    assert verify("".join(lines[:-1]), "--keys", *keys.iterdir(), status=3)["sound"]
    assert verify("".join(lines).replace('"no"', '"No"'), "--keys", keys, status=1)["fault"]["position"] == 3
    assert "not trusted here" in verify("".join(lines), status=1)["fault"]["reason"]
    verify("".join(lines), "--keys", "nowhere", status=2)
    assert not auditor.home.exists()


def test_an_effect_released_under_a_key_since_revoked_is_not_released_again(stage, folder):
    run = stage.start({"first": act("a"), "it": act("b", after="first")})
    stage.settle(stage.begin(run, "first"))
    other = Node(Settings(folder / "other"), stage.ledger, LostPost())
    trust(stage, other.signer)
    other.signer.keyring.find = stage.node.signer.keyring.find
    leaked_ms = stage.now_ms
    other.coordinator.advance(run.ref)
    stage.settle(stage.begin(run, "it"))

    trust(stage, other.signer, revoked_ms=leaked_ms)
    Node(stage.node.settings, stage.ledger, LostPost()).coordinator.advance(run.ref)

    assert not stage.state(run).offers
