"""What a select says of its columns: a comment beside one, or the input's column that it is a plain copy of.

This reads DuckDB's own tree, as sqlglot would take longer to load than a project does. Where in doubt it says nothing.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from medallion_assets.contract.plan.sql_tables import nodes_of, tree_of
from medallion_assets.contract.plan.terms import database
from medallion_assets.contract.spec import StoredColumn
from medallion_assets.contract.types import ColumnType

Node = dict[str, Any]
Columns = dict[str, StoredColumn | None]  # by name in lower case
_UNDESCRIBED = StoredColumn("", ColumnType("string"))
# Texts and quoted names are matched too, so that what is inside them is passed over.
_TOKEN = re.compile(rb"""--[^\n]*|/\*.*?\*/|'[^']*'|"[^"]*"|\w+|\S""", re.DOTALL)
# A heading such as `---------- ids`, a note to a tool, or a column that is commented out.
_NO_DESCRIPTION = re.compile(
    rb"----|--\s*(noqa|sqlfluff:|depends_on:|fmt:)|--\s*([\w.]+|.* as \w+),\s*$", re.IGNORECASE
)
_AFTER_THE_LIST = {b"from", b"where", b"group", b"union", b"except", b"intersect", b"order", b"limit", b"qualify", b";"}


@dataclass(frozen=True)
class Notes:
    opening: str | None  # the comment before the select
    columns: Columns


def select_notes(text: str, tables: Mapping[str, Mapping[str, StoredColumn]]) -> Notes:
    known: dict[str, Columns] = {
        table.lower(): {name.lower(): column for name, column in columns.items()} for table, columns in tables.items()
    }
    reader = _Reader(text.encode())
    columns: Columns = {}
    for statement in tree_of(database(), text).get("statements", []):
        columns = reader.query(statement["node"], known)
    opening = re.match(rb"(\s*(--[^\n]*|/\*.*?\*/))*", reader.text, re.DOTALL)
    return Notes(_words(_TOKEN.findall(opening[0] if opening else b"")), columns)


class _Reader:
    def __init__(self, text: bytes) -> None:
        self.text = text  # DuckDB gives places in bytes
        self._comments = _comments_of_items(text)

    def query(self, node: Node, tables: Mapping[str, Columns]) -> Columns:
        for cte in node.get("cte_map", {}).get("map", []):
            columns = {} if cte["value"]["aliases"] else self.query(cte["value"]["query_node"], tables)
            tables = {**tables, cte["key"].lower(): columns}
        if node["type"] == "SET_OPERATION_NODE":
            first, *others = (self.query(child, tables) for child in node["children"])
            if not node["setop_type"].startswith("UNION"):
                return first
            return _with_shared_subjects(first, others, by_name=node["setop_type"] == "UNION_BY_NAME")
        if node["type"] != "SELECT_NODE":
            return {}
        relations, columns = self._relations(node["from_table"], tables), {}
        for item in node["select_list"]:
            if item["class"] == "STAR":
                columns |= {name: each for name, each in _starred(item, relations).items() if name not in columns}
                continue
            path = [part.lower() for part in item.get("column_names", [])]
            origin = _named(path, relations) if path else None
            if comment := self._comment_on(item):
                origin = replace(origin or _UNDESCRIBED, description=comment)
            # One with no name keeps its place, for a union.
            columns[item["alias"].lower() or (path[-1] if path else f"#{len(columns)}")] = origin
        return columns

    def _relations(self, node: Node, tables: Mapping[str, Columns]) -> dict[str, Columns]:
        if node["type"] == "JOIN":
            return self._relations(node["left"], tables) | self._relations(node["right"], tables)
        if node.get("column_name_alias"):
            return {}
        if node["type"] == "SUBQUERY":
            return {node["alias"].lower(): self.query(node["subquery"]["node"], tables)}
        if node["type"] == "BASE_TABLE":
            name = f"{node['schema_name']}.{node['table_name']}".lstrip(".").lower()
            return {(node["alias"] or node["table_name"]).lower(): tables.get(name, {})}
        return {}

    def _comment_on(self, item: Node) -> str | None:
        if not self._comments:
            return None
        places = (node["query_location"] for node in nodes_of(item) if "query_location" in node)
        first = min(places, default=-1)
        holding = [(start, comment) for (start, end), comment in self._comments.items() if start <= first < end]
        return max(holding)[1] if holding else None


def _with_shared_subjects(first: Columns, others: list[Columns], *, by_name: bool) -> Columns:
    """A union's column is a person's id only if it is in every branch. A supplier may have a customer's number."""
    columns = dict(first)
    for other in others:
        by_place = dict(zip(first, other.values(), strict=True)) if len(other) == len(first) else {}
        for name, column in columns.items():
            beside = other.get(name, column) if by_name else by_place.get(name)
            if column and column.subject != (beside and beside.subject):
                columns[name] = replace(column, subject=None)
    return columns


def _named(path: list[str], relations: Mapping[str, Columns]) -> StoredColumn | None:
    among = [relations.get(path[-2], {})] if len(path) > 1 else relations.values()
    return next((columns[path[-1]] for columns in among if path[-1] in columns), None)


def _starred(star: Node, relations: Mapping[str, Columns]) -> Columns:
    if star.get("columns") or star.get("expr"):
        return {}
    columns: Columns = {}
    for name, own in relations.items():
        if star["relation_name"].lower() in ("", name):
            columns |= {each: column for each, column in own.items() if each not in columns}
    for name in star["exclude_list"]:
        columns.pop(name.lower(), None)
    for each in star.get("qualified_exclude_list", []):
        columns.pop(each["column"].lower(), None)
    for each in star["replace_list"]:
        columns[each["key"].lower()] = None
    renamed = {each["key"]["column"].lower(): each["value"].lower() for each in star.get("rename_list", [])}
    return {renamed.get(name, name): column for name, column in columns.items()}


@dataclass
class _Item:
    """Of a select list."""

    depth: int
    comments: list[bytes]
    start: int | None = None
    end: int = 0


def _comments_of_items(text: bytes) -> dict[tuple[int, int], str | None]:
    """By each item's span. A comment belongs to the item on whose last line it starts, or else to the next one."""
    if b"--" not in text and b"/*" not in text:
        return {}
    items: list[_Item] = []
    open_items: list[_Item] = []  # one for each select whose list has not ended
    last, depth, before = None, 0, b""
    for token in _TOKEN.finditer(text):
        word = token[0].lower()
        if word.startswith((b"--", b"/*")):
            if last and b"\n" not in text[last.end : token.start()]:
                last.comments.append(token[0])
            elif open_items and open_items[-1].start is None:
                open_items[-1].comments.append(token[0])
            continue
        depth -= word in (b")", b"]", b"}")
        ends_list = word in _AFTER_THE_LIST and before not in (b"distinct", b"within", b".", b"as")
        if open_items and (depth < open_items[-1].depth or (ends_list and depth == open_items[-1].depth)):
            open_items.pop()
        is_next = bool(open_items) and word == b"," and depth == open_items[-1].depth
        if is_next:
            open_items.pop()
        else:
            for item in open_items:
                item.start, item.end = token.start() if item.start is None else item.start, token.end()
            last = open_items[-1] if open_items else None
        if is_next or word == b"select":
            items.append(_Item(depth, []))
            open_items.append(items[-1])
        depth += word in (b"(", b"[", b"{")
        before = word
    return {(item.start, item.end): _words(item.comments) for item in items if item.start is not None}


def _words(comments: list[bytes]) -> str | None:
    comments = [each for each in comments if not _NO_DESCRIPTION.match(each)]
    texts = [each.lstrip(b"-") if each.startswith(b"--") else each[2:-2].strip(b"*") for each in comments]
    return " ".join(b" ".join(texts).decode().split()) or None
