"""The file that --output names."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from medallion_resources.errors import MedallionError, UsageError
from medallion_resources.local_files import replacing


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


@contextmanager
def writing(file: Path) -> Iterator[Path]:
    """A draft to write, which takes the file's place only if all goes well."""
    try:
        with replacing(file) as draft:
            # Before it has content, since others may be barred from reading the file that it replaces.
            draft.touch(file.stat().st_mode & 0o777 | 0o600 if file.exists() else 0o666)
            yield draft
    except OSError as error:
        raise MedallionError(f"{file} cannot be written: {error.strerror or error}. Fix that, and try again.") from None
