"""The catalogue as one HTML page."""

import base64
import hashlib
import shlex
from dataclasses import asdict
from importlib import resources

import jinja2

from medallion_assets.operations.catalog import Catalog
from medallion_assets.operations.catalog.health import moment
from medallion_assets.runtime.words import counted

_STYLES = ("page.css", "table.css", "lineage.css")
_SCRIPTS = ("elements.js", "layout.js", "lineage.js", "search.js", "main.js")


def render(catalog: Catalog) -> bytes:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"moment": moment, "counted": counted, "number": "{:,}".format, "shell": shlex.quote}
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    style, script = _joined(_STYLES), _joined(_SCRIPTS)
    page = templates.get_template("page.html").render(
        catalog=catalog,
        lineage={key: asdict(node) for key, node in catalog.lineage.items()},
        style=style,
        script=script,
        # The browser then runs and loads nothing else, whatever a description holds.
        policy=(
            f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; "
            "img-src data:; base-uri 'none'; form-action 'none'"
        ),
    )
    return page.encode(errors="replace")  # a folder's name need not be valid Unicode


def _joined(names: tuple[str, ...]) -> str:
    folder = resources.files(__package__) / "page"
    return "\n".join((folder / name).read_text(encoding="utf-8") for name in names)


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
