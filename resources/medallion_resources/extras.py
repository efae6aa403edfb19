"""Clients that only some projects need, and that are therefore installed and imported on demand."""

from importlib.util import find_spec

from medallion_resources.errors import UsageError


def require_extra(extra: str, module: str, purpose: str) -> None:
    if find_spec(module) is None:
        raise UsageError(
            f"{purpose} needs Medallion's `{extra}` extra, which is not installed. "
            f"In your clone of Medallion, run: pip install --constraint constraints.txt '.[{extra}]'"
        )
