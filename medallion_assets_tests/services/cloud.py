"""A project whose lake and landing are in a bucket, read back without the product's code."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path
from urllib.parse import quote

import duckdb
import yaml
from pyiceberg.catalog.sql import SqlCatalog

from medallion_assets_tests.services.servers import HOST, KEY, PASSWORD, SECRET
from medallion_assets_tests.support import Lakehouse


def environment():
    """The servers' secrets, and nothing that could lead a client to anybody's account."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "PG", "PYICEBERG_"))}
    return inherited | {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "CATALOG_PASSWORD": PASSWORD,
        **{name: f"{HOST},{os.environ.get(name, '')}".rstrip(",") for name in ("NO_PROXY", "no_proxy")},
    }


@contextlib.contextmanager
def sent(s3, see, event="before-send.s3"):
    """Shows each request that the product sends to this service. What `see` returns stands for the answer."""

    def handler(request, **_):
        return see(request)

    s3.client.meta.events.register(event, handler)
    try:
        yield
    finally:
        s3.client.meta.events.unregister(event, handler)


class CloudLakehouse(Lakehouse):
    """With a database, its catalog is in PostgreSQL. What it lands goes to the bucket."""

    def __init__(self, root, store, database=None):
        super().__init__(root)
        self.store, self.s3, self.bucket = store, store.client(), store.new_bucket()
        self.database, self.database_name = database, database and database.new_database()
        self.settings = {}
        self.configure(
            warehouse=f"s3://{self.bucket}/lake",
            landing=f"s3://{self.bucket}/landing",
            s3={"endpoint": store.url, "region": "us-east-1"},
            **({"catalog": {"uri": self.uri()}} if database else {}),
        )

    def uri(self, password="${CATALOG_PASSWORD}", scheme="postgresql"):
        return f"{scheme}://medallion:{password}@{HOST}:{self.database.port}/{self.database_name}"

    def configure(self, **settings):
        for key, value in settings.items():
            self.settings[key] = self.settings.get(key, {}) | value if isinstance(value, dict) else value
        self.write("medallion.yaml", self.settings)

    def on_another_machine(self, root):
        """The same project, with none of this one's local state."""
        shutil.copytree(self.root, root, ignore=shutil.ignore_patterns("lake", ".dagster"))
        other = object.__new__(type(self))
        other.__dict__ = self.__dict__ | {"root": Path(root), "settings": dict(self.settings)}
        return other

    def downloaded(self, folder):
        copy = Lakehouse(folder)
        for key in self.objects("lake/"):
            copy.write(key, self.read(key))
        return copy

    def write(self, name, content):
        if not name.startswith("landing/"):
            return super().write(name, content)
        self.s3.put_object(Bucket=self.bucket, Key=name, Body=content)
        return name

    def take_over(self, house):
        """Become a copy of an embedded project that has not run."""
        files = [path for path in house.root.rglob("*") if path.is_file()]
        for name, path in ((path.relative_to(house.root).as_posix(), path) for path in files):
            if name == "medallion.yaml":
                self.configure(**yaml.safe_load(path.read_bytes()))
            else:
                self.write(name, path.read_bytes())

    def objects(self, prefix=""):
        pages = self.s3.get_paginator("list_objects_v2").paginate(Bucket=self.bucket, Prefix=prefix)
        return {each["Key"]: each["ETag"] for page in pages for each in page.get("Contents", ())}

    def read(self, key):
        return self.s3.get_object(Bucket=self.bucket, Key=key)["Body"].read()

    def catalog(self):
        embedded = f"sqlite:///{self.root}/lake/catalog.db"
        uri = self.uri(quote(PASSWORD, safe=""), "postgresql+psycopg2") if self.database else embedded
        return SqlCatalog("medallion", uri=uri, **self.io_properties())

    def io_properties(self):
        return {"s3.endpoint": self.store.url, "s3.region": "us-east-1"}

    def gold(self, query):
        with contextlib.ExitStack() as stack:
            file = Path(stack.enter_context(tempfile.TemporaryDirectory()), "gold.duckdb")
            file.write_bytes(self.read("lake/gold.duckdb"))
            return stack.enter_context(duckdb.connect(file, read_only=True)).sql(query).fetchall()
