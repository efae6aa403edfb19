"""The Python names that reach outside state."""

import ast
import re

from medallion_assets.contract.purity.refusal import Impurity

# Each pattern matches a full dotted name, or the start of one up to a dot.
_NAMES = {
    Impurity.CLOCK: r"""
        time\.(time|monotonic|perf_counter|process_time|thread_time|clock_gettime)(_ns)? | timeit | os\.times
        | (datetime|pandas|arrow|pendulum)(\.\w+)?\.(now|utcnow|today|yesterday|tomorrow)
    """,
    Impurity.RANDOMNESS: r"""
        (random|numpy\.random)\.\w+ | secrets\.(?!compare_digest)\w+ | os\.(urandom|getrandom)
        | uuid\.uuid[14678] | builtins\.(hash|id) | faker
    """,
    Impurity.ENVIRONMENT: r"""
        os\.(environb?|getenvb?|putenv|unsetenv|getcwdb?|getlogin|getp?pid|gete?[ug]id|uname|cpu_count)
        | os\.path\.(expanduser|expandvars|abspath) | pathlib\.\w+\.(cwd|home) | sys\.(argv|stdin|platform)
        | builtins\.input | platform | getpass | locale | dotenv | uuid\.getnode | socket\.(gethostname|getfqdn)
        | time\.(localtime|mktime|ctime|timezone|altzone|tzname)
    """,
    Impurity.FILE: r"""
        (builtins|io|os|codecs|gzip|bz2|lzma|tarfile|shelve|dbm)\.open | io\.FileIO | fileinput | glob | shutil
        | tempfile | sqlite3 | duckdb | pyiceberg | deltalake | fsspec
        | os\.(listdir|scandir|walk|l?stat|access|readlink|remove|unlink|rename|replace|mkdir|makedirs|rmdir)
        | os\.path\.(l?exists|isfile|isdir|islink|realpath|getsize|get[amc]time)
        | (polars|pandas)(\.io)?\.(read|scan)_\w+ | numpy\.(load|loadtxt|genfromtxt|fromfile|memmap|save\w*)
        | pyarrow\.(parquet|csv|json|feather|orc|dataset|fs|memory_map|OSFile|input_stream)
    """,
    Impurity.NETWORK: r"""
        socket\.(socket|create_\w+|get\w+) | urllib\.request | http\.(client|server) | ftplib | smtplib | xmlrpc
        | requests | httpx | urllib3 | aiohttp | grpc | boto3 | botocore | s3fs | redis | psycopg2? | pymysql
        | pymongo | sqlalchemy | confluent_kafka
    """,
    Impurity.PROGRAM: r"subprocess | multiprocessing | os\.(system|popen|fork|exec\w+|spawn\w+|posix_spawnp?)",
    Impurity.UNCHECKABLE: r"builtins\.(eval|exec|__import__) | importlib\.import_module | runpy | ctypes",
}
# On a value of unknown type, only methods whose name leaves no doubt.
_METHODS = {
    Impurity.CLOCK: "now|utcnow|today",
    Impurity.FILE: r"read_text|read_bytes|write_text|write_bytes|iterdir|r?glob|is_file|is_dir|exists|stat|open"
    r"|sink_(csv|parquet|ipc|ndjson|delta|iceberg)|write_(parquet|avro|excel|delta|iceberg|database)",
}
GENERATORS = re.compile(r"random\.Random|numpy\.random\.(default_rng|RandomState|Generator|SeedSequence|PCG64)")
# These are pure when given that many arguments: a time to format, or a zone in place of the machine's.
_NEEDS_ARGUMENTS = {
    "time.gmtime": (1, Impurity.CLOCK),
    "time.asctime": (1, Impurity.CLOCK),
    "time.strftime": (2, Impurity.CLOCK),
    "datetime.datetime.fromtimestamp": (2, Impurity.ENVIRONMENT),
    "datetime.date.fromtimestamp": (2, Impurity.ENVIRONMENT),
}
# Polars runs SQL too, out of sight of Python's audit events.
SQL_RUNNERS = {"sql", "execute", "polars.sql", "polars.sql_expr"}
_IN_SQL = {
    Impurity.CLOCK: r"(now|today)(?=\s*\()|current_(date|time|timestamp)|localtime(stamp)?",
    Impurity.RANDOMNESS: r"(rand|random|uuid)(?=\s*\()",
    Impurity.FILE: r"read_\w+(?=\s*\()",
}
_QUOTED_OR_COMMENT = re.compile(r"""'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/""", re.DOTALL)


def impurity_of_sql(text: str) -> tuple[Impurity, str] | None:
    words = _QUOTED_OR_COMMENT.sub(" ", text)
    for impurity, pattern in _IN_SQL.items():
        if found := re.search(rf"(?i)(?<![\w.])({pattern})\b", words):
            return impurity, found[0]
    return None


def impurity_of_name(name: str, call: ast.Call | None) -> Impurity | None:
    """`call` is there if the name is being called."""
    given = [*call.args, *(keyword.value for keyword in call.keywords)] if call else []
    if GENERATORS.fullmatch(name):
        return Impurity.RANDOMNESS if call and all(map(_is_none, given)) else None
    if name in _NEEDS_ARGUMENTS:
        count, impurity = _NEEDS_ARGUMENTS[name]
        return impurity if call and len(given) < count else None
    if name in ("numpy.datetime64", "pandas.Timestamp", "pandas.to_datetime") and _texts(given) & {"now", "today"}:
        return Impurity.CLOCK
    if name.startswith(("polars.read_database", "pandas.read_sql")):
        return Impurity.NETWORK
    return next((kind for kind, names in _NAMES.items() if re.match(rf"({names})(\.|$)", name, re.VERBOSE)), None)


def impurity_of_method(method: str, call: ast.Call) -> Impurity | None:
    keywords = {keyword.arg: keyword.value for keyword in call.keywords}
    given = [*call.args, *keywords.values()]
    if method in ("sample", "shuffle") or (method == "rank" and "random" in _texts(given)):
        seed = keywords.get("seed", call.args[0] if method == "shuffle" and call.args else None)
        return Impurity.RANDOMNESS if seed is None or _is_none(seed) else None
    if method == "astimezone" and not given:
        return Impurity.ENVIRONMENT
    if method in ("write_csv", "write_json", "write_ndjson", "write_ipc") and _texts(call.args[:1]):
        return Impurity.FILE
    return next((kind for kind, methods in _METHODS.items() if re.fullmatch(methods, method)), None)


def _is_none(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and node.value is None


def _texts(nodes: list[ast.expr]) -> set[str]:
    return {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}
