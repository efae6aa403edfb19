"""The file that --output names."""

from collections.abc import Collection
from pathlib import Path

from medallion_resources.errors import UsageError


def output_file(text: str, extensions: Collection[str]) -> Path:
    """Its full path, through any link. Raises UsageError if it is no file to write."""
    if "://" in text:
        raise UsageError("--output takes a local file, and not an address. Write it here, and then copy it.")
    given = Path(text).expanduser()
    if given.suffix.lower() not in extensions:
        *others, last = extensions
        raise UsageError(
            f"--output cannot tell what to write to {text!r}. End the name with {', '.join(others)} or {last}."
        )
    file = given.resolve()
    if file.exists() and not file.is_file():
        raise UsageError(f"{text} is a folder or a device. Give --output the name of a file.")
    return file
