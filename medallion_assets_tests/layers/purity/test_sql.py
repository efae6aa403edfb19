from pathlib import Path

import polars as pl
import pytest

from medallion_assets.contract.code import Code
from medallion_assets.contract.purity.refusal import ImpureCodeError, Impurity
from medallion_assets.layers.derived.runner import Runner
from medallion_resources.errors import ContractError

INPUTS = {
    "t": pl.DataFrame({"n": [1], "born": pl.Series([0], dtype=pl.Date)}),
    "named": pl.DataFrame({"current_date": [1], "now": [1], "random": [1]}),
}
IMPURE = {
    Impurity.CLOCK: [
        "select NOW()",
        "select n from t where born < current_date",
        "select current_timestamp as current_timestamp",
        "select localtimestamp",
        "with c as (select today() as d) select * from c",
        "select age(born) from t",
        "select born.age() from t",
        "select ago(interval 1 day)",
        "select * from range(date '2026-01-01', current_date, interval 1 day)",
        "select current_date from named union all select year(current_date) from t",
    ],
    Impurity.RANDOMNESS: [
        "select n from t order by random()",
        "select list_transform([1], lambda x: main.uuid())",
        "select first(n) over (order by gen_random_uuid()) from t",
        "select * from t using sample 1",
        "select * from t tablesample 50%",
        "select reservoir_quantile(n, 0.5) from t",
    ],
    Impurity.ENVIRONMENT: [
        "select getenv('REGION')",
        "select current_setting('threads')",
        "select version()",
        "select * from duckdb_settings()",
        "select * from information_schema.tables",
    ],
    Impurity.FILE: [
        "select * from read_csv('rates.csv')",
        "select (select count(*) from read_parquet('rates.parquet'))",
        "select * from t join 'rates.csv' using (n)",
        "select * from rates.csv",
        "select * from glob('*')",
    ],
    Impurity.UNCHECKABLE: ["select * from query('select now()')"],
}


def run(text):
    return Runner(Code("m.sql", text, Path(), Path("m.sql")), {"t": "test_clean.t"}, 10**9).run(INPUTS)


@pytest.mark.parametrize(("kind", "text"), [(kind, text) for kind, texts in IMPURE.items() for text in texts])
def test_impure_sql_is_refused_with_a_pointer_to_enrichment(kind, text):
    with pytest.raises(ImpureCodeError, match=rf"m.sql {kind} \(.*enrichment"):
        run(text)


@pytest.mark.parametrize(
    "text",
    [
        "select 'now() and random()' as now, n as uuid from t -- read_csv('a')",
        "select now, random, current_date, named.current_date from named",
        "select current_date + 1 from (select n as current_date from t)",
        "select epoch(age(born, born) + born.age(born)), date_trunc('day', born::timestamptz), year(born) + 1 from t",
        "select case when n < 0 then error('negative') else nullif(n, 0) end from t",
        "select * from range(1), generate_series(1, 1), unnest([1]), (values (1))",
        'with "rates.csv" as (from t), pg_class as (from t) from "rates.csv", pg_class',
        "select quantile_cont(n, 0.5), md5('a'), list_sum([1]), geomean(n), split_part('a', 'b', 1) from t",
        "pivot t on n in (1, 2) using count(*)",
    ],
)
def test_pure_sql_that_looks_impure_runs(text):
    assert run(text).height == 1


def test_a_refusal_names_the_line():
    with pytest.raises(ImpureCodeError, match=r"\(now\(\), line 3\)"):
        run("select 'ééééééééé',\n  n,\n  now()\nfrom t")


@pytest.mark.parametrize(
    "text", ["select 1; select 2", "drop table t", "pivot t on n", "", "select nope from t", "select interval 1 day"]
)
def test_a_text_that_is_no_working_select_is_a_contract_error(text):
    with pytest.raises(ContractError, match=r"m\.sql"):
        run(text)
