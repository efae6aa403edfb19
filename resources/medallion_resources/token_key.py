"""The project's key for tokens, which is kept outside the lake."""

import hashlib
import hmac
import os
import secrets
from dataclasses import dataclass, field
from pathlib import Path

from medallion_resources.errors import UsageError
from medallion_resources.local_files import replacing

KEY_VARIABLE = "MEDALLION_TOKEN_KEY"
KEY_FILE_VARIABLE = "MEDALLION_TOKEN_KEY_FILE"
MIN_KEY_LENGTH = 16


@dataclass(frozen=True)
class TokenKey:
    secret: str = field(repr=False)

    @property
    def id(self) -> str:
        """Names the key without giving it away."""
        return hmac.new(self.secret.encode(), b"\xffkey id", hashlib.sha256).hexdigest()[:16]


def find_key(default_file: Path) -> TokenKey | None:
    named_file = os.environ.get(KEY_FILE_VARIABLE)
    secret = os.environ.get(KEY_VARIABLE)
    if not secret:
        if not named_file and not default_file.exists():
            return None
        file = Path(named_file or default_file)
        try:
            secret = file.read_text(encoding="utf-8")
        except (OSError, UnicodeError):
            raise UsageError(
                f"The token key file {file} cannot be read as text. Restore it, or set {KEY_VARIABLE}."
            ) from None
    if len(secret.strip()) < MIN_KEY_LENGTH:
        raise UsageError(f"The token key is shorter than {MIN_KEY_LENGTH} characters. Use a long random one.")
    return TokenKey(secret.strip())


def create_key(file: Path) -> TokenKey:
    """For a caller that holds the lock, and has found no key. A crash leaves a whole key or none."""
    ignore = file.with_name(".gitignore")
    ignored = ignore.read_bytes() if ignore.exists() else b""
    # The second is for a draft that a killed process left.
    entries = [f"/{name}".encode() for name in (file.name, f".{file.name}.*")]
    if missing := [entry + b"\n" for entry in entries if entry not in ignored.splitlines()]:
        with ignore.open("ab") as stream:
            stream.write((b"\n" if ignored and not ignored.endswith(b"\n") else b"") + b"".join(missing))
    key = TokenKey(secrets.token_hex(32))
    with replacing(file) as draft:
        draft.touch(0o600)
        draft.write_text(key.secret + "\n", encoding="utf-8")
    return key
