"""The project's key for tokens, which is kept outside the lake."""

import hashlib
import hmac
import os
import secrets
from dataclasses import dataclass, field
from pathlib import Path

from medallion_resources.errors import UsageError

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
    ignore = file.with_name(".gitignore")
    ignored = ignore.read_bytes() if ignore.exists() else b""
    entry = f"/{file.name}".encode()
    if entry not in ignored.splitlines():
        ignore.write_bytes(ignored + (b"\n" if ignored and not ignored.endswith(b"\n") else b"") + entry + b"\n")
    key = TokenKey(secrets.token_hex(32))
    with os.fdopen(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as stream:
        stream.write(key.secret + "\n")
        stream.flush()
        os.fsync(stream.fileno())
    return key
