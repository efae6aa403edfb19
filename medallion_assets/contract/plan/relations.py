"""A query, cut down to what decides which rows are seen together. Filters, sorts and `distinct` decide nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from medallion_assets.contract.plan.terms import Column, Term, common_type, converted


@dataclass(frozen=True)
class Cause:
    """Why all of an input must be read."""

    what: str
    line: int | None = None


@dataclass(frozen=True, eq=False)
class Scan:
    input: str
    columns: frozenset[Column]


@dataclass(frozen=True, eq=False)
class Map:
    """Each row comes from one row of the child."""

    child: "Relation"
    values: Mapping[Column, Term | Cause]

    @cached_property
    def columns(self) -> frozenset[Column]:
        return frozenset(self.values)


@dataclass(frozen=True)
class Frame:
    """A row sees those whose `order` is from `before` days earlier to `after` days later."""

    order: Term
    before: int
    after: int


@dataclass(frozen=True, eq=False)
class Grouped:
    """Rows that share the keys are seen together: a group, a window, `distinct on`.

    A column that is no key has the value of one of those rows.
    """

    child: "Relation"
    keys: Sequence[Term]
    cause: Cause
    frame: Frame | None = None

    @cached_property
    def columns(self) -> frozenset[Column]:
        return self.child.columns


@dataclass(frozen=True)
class Equality:
    left: Term
    right: Term
    nulls_match: bool = False


@dataclass(frozen=True, eq=False)
class Join:
    """`left` is every join that asks something of the right side for each left row: semi, anti and as-of too."""

    left: "Relation"
    right: "Relation"
    kind: Literal["inner", "left", "full"]
    on: Sequence[Equality]
    cause: Cause
    merged: Mapping[Column, Equality] = field(default_factory=dict)  # of a full join: whichever side has a value

    @cached_property
    def columns(self) -> frozenset[Column]:
        return self.left.columns | self.right.columns | frozenset(self.merged)


@dataclass(frozen=True, eq=False)
class Union:
    """Also `intersect` and `except`, which bring together only equal rows. The branches give the same columns."""

    branches: Sequence[Map]

    @cached_property
    def columns(self) -> frozenset[Column]:
        return self.branches[0].columns


@dataclass(frozen=True, eq=False)
class Opaque:
    """Any row may depend on every row of the children."""

    children: Sequence["Relation"]
    cause: Cause
    columns: frozenset[Column] = frozenset()


Relation = Scan | Map | Grouped | Join | Union | Opaque


@dataclass(frozen=True)
class Query:
    relation: Relation
    columns: Sequence[Column]
    has_others: bool = False  # whether columns that cannot be listed follow these

    def named(self, name: str) -> Column | None:
        return next((column for column in self.columns if column.name.lower() == name.lower()), None)


def children(relation: Relation) -> Sequence[Relation]:
    match relation:
        case Scan():
            return []
        case Map() | Grouped():
            return [relation.child]
        case Join():
            return [relation.left, relation.right]
        case Union():
            return relation.branches
        case Opaque():
            return relation.children


def projected(relation: Relation, values: Sequence[tuple[str, Term | Cause]], *, has_others: bool = False) -> Query:
    made = {Column(name, value.type if isinstance(value, Term) else None): value for name, value in values}
    return Query(Map(relation, made), list(made), has_others)


def stacked(branches: Sequence[Query], names: Sequence[str], rows: Sequence[Sequence[Column | None]]) -> Query:
    """A union. `rows` has each branch's columns, in the order of `names`."""
    columns, values = [], [dict[Column, Term | Cause]() for _ in branches]
    for place, name in enumerate(names):
        given = [row[place] for row in rows]
        types = {column.type for column in given if column and column.type}
        common = common_type(types)
        is_known = all(column and column.type for column in given)
        columns.append(Column(name, common if is_known else None))
        for branch, column in zip(values, given, strict=True):
            if column and (common or not types):
                branch[columns[-1]] = converted(Term(column), column.type and common)
            else:
                branch[columns[-1]] = Cause(f"a union whose branches differ in the type of {name}")
    return Query(Union([Map(each.relation, made) for each, made in zip(branches, values, strict=True)]), columns)


def unlisted(query: Query) -> Cause:
    """Why it has columns that cannot be listed."""
    relation = query.relation
    while not isinstance(relation, Opaque) and children(relation):
        relation = children(relation)[0]
    return relation.cause if isinstance(relation, Opaque) else Cause("columns that cannot be listed")
