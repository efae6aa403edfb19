"""Seeded selects over three tables, from the constructs that the planner covers and their unsafe neighbours.

Every relation has a date `d`, a key `k` and a number `x`, so any construct fits around any other. None leaves a tie
for the engine to break.
"""

import random

TABLES = [
    "select day as d, buyer as k, amount as x from test_clean.orders",
    "select day as d, buyer as k, amount as x from test_clean.orders",
    "select o.day as d, o.id as k, o.amount as x from test_clean.orders as o",
    "select due as d, buyer as k, amount as x from test_clean.orders",
    "select seen::date as d, visitor as k, clicks as x from test_clean.visits",
    "select (seen at time zone 'Asia/Tokyo')::date as d, visitor::bigint as k, clicks as x from test_clean.visits",
    "select since as d, id as k, score as x from test_clean.customers",
    "select date_trunc('month', seen)::date as d, max(visitor) as k, count(*) as x from test_clean.visits group by 1",
    """select seen::date as d, visitor as k,
       (sum(clicks) over (order by seen range interval 30 hours preceding))::bigint as x from test_clean.visits""",
    """select day as d, c.id as k, score as x from test_clean.orders o join test_clean.customers c on c.id = o.buyer""",
    """select day as d, buyer as k, clicks as x from test_clean.orders left join test_clean.visits on seen = day""",
]
DAYS = [
    "d",
    "d",
    "d",
    "date_trunc('month', d)::date",
    "last_day(d)",
    "d + 1",
    "date_trunc('week', d)::date",
    "coalesce(d, date '2026-03-01')",
    "d + (k % 2)::int",
    "date '2026-03-02'",
]
KEYS = ["k", "k", "k", "k % 2", "k + 1", "coalesce(k, 1)", "x % 3", "nullif(k, 2)"]
FILTERS = ["x > 2", "k is not null", "d >= date '2026-02-28'", "k <> 1 or d is null", "x % 2 = 0"]
PARTITIONS = [
    "",
    "partition by d",
    "partition by k",
    "partition by k, d",
    "partition by month(d)",
    "partition by k % 2",
    "partition by x",
]
FRAMES = [
    "range between interval 2 days preceding and current row",
    "range between interval 1 day preceding and interval 1 day following",
    "range between interval 3 days preceding and interval 1 day preceding",
    "range between current row and interval '2 days' following",
    "range interval 1 week preceding",
    "range between unbounded preceding and current row",
    "range between interval 1 day preceding and unbounded following",
    "groups between 1 preceding and current row",
    "",
]
CONDITIONS = [
    "a.d = b.d",
    "a.k = b.k",
    "b.k = a.k",
    "a.d = b.d and a.k = b.k",
    "a.x = b.k",
    "a.k is not distinct from b.k",
    "a.d is not distinct from b.d",
    "a.d = b.d + 1",
    "month(a.d) = month(b.d)",
    "a.k = b.k or a.d = b.d",
    "a.k = b.k and a.d > b.d",
    "a.k % 2 = b.k",
    "coalesce(a.k, 0) = coalesce(b.k, 0)",
    "a.d < b.d",
]
TOTALS = ["sum(x)::bigint", "count(*)", "max(x)", "count(distinct k)", "min(x) filter (where k > 1)"]


class Grammar:
    def __init__(self, seed):
        self.pick = random.Random(seed).choice
        self.ctes = []

    def model(self):
        """With a key, whatever rows the relation repeats."""
        rows = self.table(self.pick([1, 1, 2, 2, 2, 3]))
        ctes = f"with {', '.join(self.ctes)}\n" if self.ctes else ""
        return f"{ctes}select concat(d, '|', k, '|', x) as id, d, k, x, count(*) as n from {rows} r group by all"

    def table(self, depth):
        """A subquery, a new CTE, or one that is used again."""
        how = self.pick(["subquery", "subquery", "cte", "again"])
        if how == "again" and self.ctes:
            return f"c{self.pick(range(len(self.ctes)))}"
        kinds = [
            self.projection,
            self.group,
            self.group,
            self.window,
            self.window,
            self.join,
            self.join,
            self.union,
            self.subquery,
            self.other,
        ]
        select = self.pick(kinds)(depth - 1) if depth else self.pick(TABLES)
        if how == "subquery":
            return f"({select})"
        self.ctes.append(f"c{len(self.ctes)} as ({select})\n")
        return f"c{len(self.ctes) - 1}"

    def projection(self, depth):
        pick = self.pick
        listed = pick(
            [f"{pick(DAYS)} as d, {pick(KEYS)} as k, x", "*", f"* replace ({pick(DAYS)} as d)", "d, x as k, k as x"]
        )
        return f"select {pick(['', 'distinct'])} {listed} from {self.table(depth)} r where {pick(FILTERS)}"

    def group(self, depth):
        pick, day, key, total = self.pick, self.pick(DAYS), self.pick(KEYS), self.pick(TOTALS)
        listed, by = pick(
            [
                (f"{day} as d, {key} as k", pick(["all", "1, 2"])),
                (f"{day} as d, min(k) as k", "1"),
                (f"{day} as d, k", "d, k"),
                (f"{pick(['min', 'max'])}(d) as d, {key} as k", pick(["all", "2"])),
                ("min(d) filter (where x > 2) as d, k", "k"),
                ("max(d) as d, max(k) as k", "x"),
                ("d, k", pick(["rollup (d, k)", "cube (k, d)", "grouping sets ((d), (d, k))"])),
            ]
        )
        having = pick(["", "", "having count(*) > 1"])
        return f"select {listed}, {total} as x from {self.table(depth)} r group by {by} {having}"

    def window(self, depth):
        pick, rows, part = self.pick, self.table(depth), self.pick(PARTITIONS)
        ordered = f"{part} order by d {pick(['', '', 'desc'])} {pick(FRAMES)}"
        value = pick(
            [
                f"(sum(x) over ({ordered}))::bigint",
                f"count(*) over ({ordered})",
                f"rank() over ({ordered})",
                f"max(x) over ({part})",
                f"lag(x) over ({part} order by d, k, x)",
                f"(sum(x) over ({part} order by d, k, x rows 1 preceding))::bigint",
            ]
        )
        return pick(
            [
                f"select d, k, {value} as x from {rows} r",
                f"select d, k, {value} as x from {rows} r",
                f"select {pick(DAYS)} as d, k, count(*) over w as x from {rows} r window w as ({ordered})",
                f"select {pick(DAYS)} as d, k, x from {rows} r qualify rank() over ({part} order by x, k) = 1",
                f"""select d, min(k) as k, (sum(sum(x)) over (order by d {pick(FRAMES)}))::bigint as x
                    from {rows} r group by d""",
            ]
        )

    def join(self, depth):
        pick, left, right = self.pick, self.table(depth), self.table(self.pick([0, depth]))
        kind = pick(["join", "join", "left join", "left join", "right join", "full join"])
        day, key = (pick([f"a.{c}", f"a.{c}", f"b.{c}", f"coalesce(a.{c}, b.{c})"]) for c in "dk")
        value, on = "coalesce(a.x, 0) + coalesce(b.x, 7) as x", pick(CONDITIONS)
        further = pick(["c.k = b.k", "c.d = a.d", "c.k is not distinct from b.x", "c.k = coalesce(b.k, 1)"])
        chained = f"left join {self.table(0)} c on {further}"
        return pick(
            [
                f"select {day} as d, {key} as k, {value} from {left} a {kind} {right} b on {on}",
                f"select {day} as d, {key} as k, {value} from {left} a {kind} {right} b on {on}",
                f"select {day} as d, {key} as k, c.x from {left} a {kind} {right} b on {on} {chained}",
                f"select d, {key} as k, {value} from {left} a {kind} {right} b using (d)",
                f"select d, k, {value} from {left} a {kind} {right} b using (k, d)",
                f"select {day} as d, {key} as k, {value} from {left} a, {right} b where {on}",
                f"select a.* from {left} a {pick(['semi', 'anti'])} join {right} b on {on}",
                f"select * from {left} a natural {kind} {right} b",
                f"""select {day} as d, a.k, {value} from {left} a asof {pick(["", "left"])} join
                    (select d, k, max(x) as x from {right} r group by all) b on a.k = b.k and a.d >= b.d""",
            ]
        )

    def union(self, depth):
        pick = self.pick
        operator = pick(["union all", "union all", "union", "except", "except all", "intersect", "union all by name"])
        second = pick(["*", "d, k, x", "d, x, k", "d + 1 as d, k, x"])
        return f"select * from {self.table(depth)} a {operator} select {second} from {self.table(depth)} b"

    def subquery(self, depth):
        pick, left, right, on = self.pick, self.table(depth), self.table(self.pick([0, depth])), self.pick(CONDITIONS)
        column = pick("dk")
        return pick(
            [
                f"select * from {left} a where {pick(['', 'not'])} exists (select 1 from {right} b where {on})",
                f"select * from {left} a where {column} {pick(['', '', 'not'])} in (select {column} from {right} b)",
                f"select d, k, (k in (select k from {right} b))::bigint as x from {left} a",
                f"select d, k, (select {pick(['count(*)', 'max(b.x)'])} from {right} b where {on}) as x from {left} a",
                f"select d, k, (select count(*) from {right} b where k = k and d = a.d) as x from {left} a",
                f"select d, k, x - (select max(x) from {right} b) as x from {left} a",
                f"select a.d, a.k, n as x from {left} a, lateral (select count(*) as n from {right} b where {on})",
            ]
        )

    def other(self, depth):
        pick, rows = self.pick, self.table(depth)
        return pick(
            [
                f"select * from {rows} r order by x, d, k limit 3",
                f"select distinct on ({pick(['k', 'd', 'd, k', 'month(d)'])}) d, k, x from {rows} r order by x, d, k",
                f"select distinct on (d) last_day(d) as d, k, x from {rows} r order by x, 1, k",
                f"select d, k, unnest([x, 1]) as x from {rows} r",
                f"select d + n::int as d, k, x from {rows} r, range(2) numbers(n)",
                f"select * from {rows} r union all select date '2026-01-01', 1::bigint, 1::bigint",
                f"select max(d) as d, min(k) as k, count(*) as x from {rows} r",
                f"select a as d, c as k, b as x from {rows} r(a, b, c)",
            ]
        )
