"""The kinds of value that contracts share."""

import datetime as dt
import re
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema

from medallion_assets.contract.reserved_names import RESERVED_NAMES

_SECONDS = {"s": 1, "second": 1, "m": 60, "min": 60, "minute": 60, "h": 3600, "hour": 3600, "d": 86400, "day": 86400}


class Section(BaseModel):
    """A part of a YAML file. An unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


def plain_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,99}", name):
        raise ValueError(f"{name!r} is not a usable name; start with a letter, and use letters, digits and _")
    return name


def is_reserved(name: str) -> bool:
    return name.lower() in RESERVED_NAMES  # SQL ignores case


def model_column_name(name: str) -> str:
    """Unlike a source's, it may start with _, as those of dbt's packages and of loaders do."""
    if is_reserved(name):
        raise ValueError(f"{name!r} clashes with the reserved columns; give it another name")
    return name if re.fullmatch(r"_\w+", name) else column_name(name)


def column_name(name: str) -> str:
    if name.startswith("_"):
        raise ValueError(
            f"{name!r} clashes with the reserved columns, which start with _; "
            f"give it another name, with `aliases: [{name}]` if the payload calls it so"
        )
    if not re.fullmatch(r"\w([\w \-]*\w)?", name):
        raise ValueError(
            f"{name!r} is not a usable column name; use letters, digits, spaces, - and _, "
            "and reach the payload's field with `aliases` or `path`"
        )
    return name


def duration(value: Any) -> dt.timedelta:
    if isinstance(value, dt.timedelta):
        return value
    found = re.fullmatch(r"(\d{1,6})\s*([a-z]+)", str(value).strip())
    unit = found and (_SECONDS.get(found[2]) or (len(found[2]) > 3 and _SECONDS.get(found[2].removesuffix("s"))))
    if not found or not unit:
        raise ValueError(f"{value!r} is not a length of time; write it like 30s, 5m, 12h or 7d")
    return dt.timedelta(seconds=int(found[1]) * unit)


def _timeout(wait: dt.timedelta) -> dt.timedelta:
    if not dt.timedelta(seconds=1) <= wait <= dt.timedelta(minutes=5):
        raise ValueError("choose a time from 1s to 5m")
    return wait


def _fraction(value: Any) -> Any:
    return float(value[:-1]) / 100 if isinstance(value, str) and re.fullmatch(r"\d+(\.\d+)?\s*%", value) else value


def _zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{name!r} is not a time zone; use an IANA name such as Europe/Lisbon") from None
    return name


def _version(text: str) -> str:
    if not re.fullmatch(r"[0-9]+\.[0-9]+\.[0-9]+", text):
        raise ValueError(f"{text!r} is not a version; write it as major.minor.patch, such as 1.0.0")
    return text


def _one_or_many(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Name = Annotated[str, AfterValidator(plain_name)]
ColumnName = Annotated[str, AfterValidator(column_name)]
ModelColumnName = Annotated[str, AfterValidator(model_column_name)]
Names = Annotated[list[str], BeforeValidator(_one_or_many, json_schema_input_type=list[str] | str)]
Scalar = Annotated[str, WithJsonSchema({"type": ["string", "number", "boolean"]})]
Duration = Annotated[
    dt.timedelta, BeforeValidator(duration), WithJsonSchema({"type": "string", "examples": ["5m", "7d"]})
]
Timeout = Annotated[Duration, AfterValidator(_timeout)]
Fraction = Annotated[
    float, Field(ge=0), BeforeValidator(_fraction), WithJsonSchema({"type": ["number", "string"], "examples": ["5%"]})
]
Zone = Annotated[str, AfterValidator(_zone)]
Version = Annotated[str, AfterValidator(_version)]
Severity = Literal["block", "warn"]
Unit = Literal["s", "ms", "us", "ns"]
DateOrder = Literal["dmy", "mdy", "ymd"]
DecimalMark = Literal[".", ","]
