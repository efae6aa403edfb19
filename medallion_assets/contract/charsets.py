"""Names of character sets. The sets are those of the WHATWG Encoding Standard."""

import codecs
from typing import Annotated

import webencodings
from pydantic import AfterValidator

# Labels of the standard that decode no real text.
_UNUSABLE = ("replacement", "x-user-defined")


def charset_named(name: str) -> str:
    """The standard's name for a character set, which may be given by one of its labels or by Python's name."""
    encoding = webencodings.lookup(name) or _by_python_name(name)
    if encoding is None or encoding.name in _UNUSABLE:
        raise ValueError(
            f"{name!r} is not a character set that can be read; use one such as windows-1252, shift_jis or utf-16le, "
            "or convert the files to UTF-8"
        )
    return str(encoding.name)


def _by_python_name(name: str) -> webencodings.Encoding | None:
    try:
        codec = codecs.lookup(name).name.removesuffix("-sig")
    except (LookupError, ValueError):
        return None
    for label in sorted(set(webencodings.LABELS.values())):
        encoding = webencodings.lookup(label)
        if encoding.codec_info.name == codec:
            return encoding
    return webencodings.lookup(codec.replace("_", "-"))


Charset = Annotated[str, AfterValidator(charset_named)]
