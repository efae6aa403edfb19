"""Dagster's webserver, as `medallion dev` runs it."""

from dagster_webserver.cli import main

from medallion_assets.orchestration.dagster_internals import trust_partitions

if __name__ == "__main__":
    with trust_partitions():
        main()  # type: ignore[no-untyped-call]
