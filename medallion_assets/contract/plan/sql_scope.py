"""What the names and expressions of one select stand for: nothing, where DuckDB might see it otherwise."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from sqlglot import exp

from medallion_assets.contract.plan.relations import Cause, Equality
from medallion_assets.contract.plan.terms import DATE, DATE_OF, Column, Step, Term, type_of

_BINDS_NAMES = (exp.Query, exp.Window, exp.Lambda, exp.Comprehension, exp.Star, exp.Columns, exp.PositionalColumn)
_DAY_OR_LONGER = (
    "(day|dayofweek|dayofmonth|dayofyear|dayname|dow|doy|isodow|week|weekofyear|weekday|yearweek|month|monthname|"
    "quarter|year|isoyear)s?"
)
_OF_THE_DATE = re.compile(
    rf"cast\(v as date\)|(date|last_day|{_DAY_OR_LONGER})\(v\)|date_?(trunc|part)\('{_DAY_OR_LONGER}', v\)|"
    rf"extract\({_DAY_OR_LONGER} from v\)",
    re.IGNORECASE,
)
_FORMAT_OF_THE_DATE = re.compile(r"STRFTIME\(v, '([^%']|%-?[aAbBdGjmuUVwWyY])*'\)")
_QUOTED_LENGTH = 60


@dataclass
class Source:
    """A table in a `from`."""

    alias: str
    columns: list[Column]
    has_others: bool = False
    cause: Cause | None = None  # of those

    def named(self, name: str) -> Column | None:
        return next((column for column in self.columns if column.name.lower() == name), None)


@dataclass
class Scope:
    sources: list[Source] = field(default_factory=list)
    star: list[Column] = field(default_factory=list)  # what `*` gives, and what a bare name may mean
    merged: dict[frozenset[Term], Column] = field(default_factory=dict)  # the pairs that a full join makes equal
    aliases: dict[str, exp.Expr] = field(default_factory=dict)

    @property
    def has_others(self) -> bool:
        return any(source.has_others for source in self.sources)

    def source(self, alias: str) -> Source | None:
        found = [source for source in self.sources if source.alias == alias.lower()]
        return found[0] if len(found) == 1 else None

    def bare(self, name: str) -> list[Column]:
        return [column for column in self.star if column.name.lower() == name.lower()]

    def may_know(self, node: exp.Expr) -> bool:
        """Whether a subquery with this scope may take one of these names for its own."""
        for column in node.find_all(exp.Column):
            if any(self._is_own(part.name.lower()) for part in column.parts[:-1] or column.parts):
                return True
            if self.has_others and not column.table:
                return True
        return False

    def term(self, node: exp.Expr, within: frozenset[str] = frozenset()) -> Term | None:
        """None unless each row's value is made from one column of that row. `within` are the aliases being followed."""
        node = bare_expression(node)
        if isinstance(node, exp.Column):
            return self._column(node, within)
        if merged := self._coalesced(node, within):
            return merged
        if node.find(*_BINDS_NAMES) or any(isinstance(dot.this, exp.Identifier) for dot in node.find_all(exp.Dot)):
            return None
        terms = {self._column(column, within) for column in node.find_all(exp.Column)}
        if len(terms) != 1 or (term := terms.pop()) is None or term.type is None:
            return None
        step = _step(node, term.type)
        return term.then(step) if step else None

    def value(self, node: exp.Expr) -> Term | Cause:
        if term := self.term(node):
            return term
        node = bare_expression(node)
        causes = [source.cause for source in self.sources if source.has_others and source.cause]
        return causes[0] if causes and isinstance(node, exp.Column) else cause_at(node, quoted(node))

    def equalities(self, condition: exp.Expr | None, left: frozenset[Column]) -> list[Equality]:
        """Those that it requires between a column of `left` and one of the others."""
        found = []
        for one, other, nulls_match in equal_sides(condition):
            first, second = self.term(one), self.term(other)
            if first and second and (first.column in left) != (second.column in left):
                if second.column in left:
                    first, second = second, first
                found.append(Equality(first, second, nulls_match))
        return found

    def _is_own(self, name: str) -> bool:
        return bool(self.bare(name)) or name in self.aliases or any(source.alias == name for source in self.sources)

    def _column(self, node: exp.Column, within: frozenset[str]) -> Term | None:
        name = node.name.lower()
        # Of three names, the first may also be a table's or a struct's.
        if node.is_star or node.catalog or (node.db and (self.has_others or self._is_own(node.db.lower()))):
            return None
        if node.table:
            source = self.source(node.table)
            column = source.named(name) if source else None
            return Term(column) if column else None
        if found := self.bare(name):
            return Term(found[0]) if len(found) == 1 else None
        if name in self.aliases and name not in within and not self.has_others and not self.source(name):
            return self.term(self.aliases[name], within | {name})
        return None

    def _coalesced(self, node: exp.Expr, within: frozenset[str]) -> Term | None:
        if not isinstance(node, exp.Coalesce):
            return None
        term = self.term(node.this, within)
        for argument in node.expressions:
            other = self.term(argument, within)
            column = self.merged.get(frozenset([term, other])) if term and other else None
            term = Term(column) if column else None
        return term


def bare_expression(node: exp.Expr) -> exp.Expr:
    while isinstance(node, exp.Alias | exp.Paren):
        node = node.this
    return node


def conjuncts(condition: exp.Expr | None) -> Iterator[exp.Expr]:
    waiting = [condition] if condition else []
    while waiting:
        node = bare_expression(waiting.pop())
        if isinstance(node, exp.And):
            waiting += [node.expression, node.this]
        else:
            yield node


def equal_sides(condition: exp.Expr | None) -> Iterator[tuple[exp.Expr, exp.Expr, bool]]:
    for node in conjuncts(condition):
        if isinstance(node, exp.EQ | exp.NullSafeEQ):
            yield node.this, node.expression, isinstance(node, exp.NullSafeEQ)


def cause_at(node: exp.Expr, what: str) -> Cause:
    """A keyword has no line of its own, so it is that of the first name or value in it, or else around it."""
    around: exp.Expr | None = node
    while around:
        written = [each for each in around.walk() if not isinstance(each, exp.Star)]  # a bare `from` implies one
        if lines := [each.meta["line"] for each in written if "line" in each.meta]:
            return Cause(what, min(lines))
        around = around.parent
    return Cause(what)


def quoted(node: exp.Expr) -> str:
    text = " ".join(node.sql("duckdb", comments=False).split())
    return f"`{text}`" if len(text) <= _QUOTED_LENGTH else f"`{text[:_QUOTED_LENGTH]}…`"


def _step(node: exp.Expr, given: str) -> Step | None:
    of_v = node.transform(lambda each: exp.column("v") if isinstance(each, exp.Column) else each)
    sql = of_v.sql("duckdb", comments=False)
    kind = type_of(sql, given)
    if kind is None:
        return None
    if sql == DATE_OF.sql and kind == DATE:
        return DATE_OF
    return Step(sql, kind, by_day=all(map(_gives_only_its_date, of_v.find_all(exp.Column))))


def _gives_only_its_date(column: exp.Column) -> bool:
    use = column.parent.sql("duckdb", comments=False) if column.parent else ""
    return bool(_OF_THE_DATE.fullmatch(use) or _FORMAT_OF_THE_DATE.fullmatch(use))
