import polars as pl

from medallion_assets.models import effective_dated


def dim_customer(history: pl.LazyFrame, customers: pl.LazyFrame) -> pl.LazyFrame:
    """A row for each span in which a customer's email, country and tier held, with what the CRM says today."""
    today = customers.select("customer_id", "contact_id", current_segment="segment")
    versions = effective_dated(history, "customer_id", ["email", "country", "tier"])
    return versions.join(today, on="customer_id", how="left")
