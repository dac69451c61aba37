"""A home's signing key, and the public keys that it trusts. They live in files, out of Redis's reach."""

import math
import time
from base64 import b64decode, b64encode
from functools import cached_property
from pathlib import Path
from typing import get_args

import msgspec
from nacl.bindings import crypto_sign, crypto_sign_open, crypto_sign_PUBLICKEYBYTES, crypto_sign_seed_keypair
from nacl.exceptions import CryptoError
from nacl.utils import random

from tidegate.errors import BadInput
from tidegate.files import publish
from tidegate.kernel.entries import Entry, encode
from tidegate.kernel.seals import Role, RunRef, TrustedKey, digest_of

_REREAD_S = 1.0
_REMEMBERED_SIGNATURES = 4096


class Keyring:
    """The keys in a folder of `*.json` files, or in one such file. Changes apply without a restart."""

    def __init__(self, source: Path) -> None:
        self._source = source
        self._keys: dict[str, TrustedKey] = {}
        self._read_at = float("-inf")
        self._vouched: set[bytes] = set()

    def find(self, key_id: str) -> TrustedKey | None:
        if time.monotonic() - self._read_at > _REREAD_S:
            self.reread()
        return self._keys.get(key_id)

    def reread(self) -> None:
        paths = [self._source] if self._source.is_file() else sorted(self._source.glob("*.json"))
        # Of two files for one key the revoked one wins, so that a stray copy cannot undo a revocation.
        keys = sorted(filter(None, map(_read_key, paths)), key=_trusted_until_ms, reverse=True)
        self._keys = {key.id: key for key in keys}
        self._read_at = time.monotonic()

    def authentic(self, key: TrustedKey, digest: bytes, signature: bytes) -> bool:
        if key.public + signature + digest in self._vouched:
            return True
        try:
            if crypto_sign_open(b64decode(signature, validate=True) + digest, key.public) != digest:
                return False
        except (CryptoError, ValueError):
            return False
        self.vouch(key.public, digest, signature)
        return True

    def vouch(self, public: bytes, digest: bytes, signature: bytes) -> None:
        """Remembers a good signature. Most that a worker meets are its own, and checking one costs 60 µs."""
        if len(self._vouched) >= _REMEMBERED_SIGNATURES:
            self._vouched = set()
        self._vouched.add(public + signature + digest)


class Signer:
    """The home's own key, made on first use and trusted there for every role."""

    def __init__(self, home: Path) -> None:
        self._folder = home / "keys"
        self.keyring = Keyring(self._folder / "trusted")

    @cached_property
    def _pair(self) -> tuple[TrustedKey, bytes, bytes]:
        path = self._folder / "signing.key"
        if not path.exists():
            publish(path, b64encode(random(32)) + b"\n", replace=False)
        try:
            public, secret = crypto_sign_seed_keypair(b64decode(path.read_bytes()))
        except (CryptoError, ValueError):
            raise BadInput(f"{path} is not a signing key. Restore it from a backup.") from None
        key = TrustedKey(public, get_args(Role))
        if not (trusted := self._folder / "trusted" / f"{key.id}.json").exists():
            publish(trusted, msgspec.json.format(encode(key)) + b"\n", replace=False)
        self.keyring.reread()
        return key, secret, key.id.encode()

    @property
    def key(self) -> TrustedKey:
        """The own key as this home trusts it, which may be for fewer roles than it was made with."""
        made = self._pair[0]
        return self.keyring.find(made.id) or made

    def seal(self, run: RunRef, entry: Entry) -> bytes:
        """Returns the entry's line, but for the time that Redis puts in front."""
        return self.sign(run, encode(entry))

    def sign(self, run: RunRef, body: bytes) -> bytes:
        key, secret, key_id = self._pair
        digest = digest_of(run, body)
        signature = b64encode(crypto_sign(digest, secret)[:64])
        self.keyring.vouch(key.public, digest, signature)
        return b" ".join((key_id, signature, body))


def _trusted_until_ms(key: TrustedKey) -> float:
    return math.inf if key.revoked_ms is None else key.revoked_ms


def _read_key(path: Path) -> TrustedKey | None:
    try:
        key = msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=TrustedKey)
    except FileNotFoundError:
        return None  # removed since the folder was listed
    except (OSError, ValueError) as error:
        raise BadInput(f"{path} is not a trusted key's file: {error}") from None
    if len(key.public) != crypto_sign_PUBLICKEYBYTES:
        raise BadInput(f"{path} is not a trusted key's file: `public` must hold {crypto_sign_PUBLICKEYBYTES} bytes")
    return key
