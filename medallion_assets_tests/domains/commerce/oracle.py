"""The commerce Gold tables, worked out from a project's files in plain Python."""

import calendar
import csv
import datetime as dt
import json
import math
import re
from collections import defaultdict
from decimal import Decimal
from fractions import Fraction
from functools import cached_property

import fastavro

EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
COUNTRIES = {"Germany": "DE", "FRA": "FR", "UK": "GB", "Sweden": "SE", "U.S.A.": "US"}


def cents(exact):
    return Decimal(math.floor(exact * 100 + Fraction(1, 2))).scaleb(-2)


def read_rates(paths):
    published = {}
    for path in sorted(paths):
        for row in csv.DictReader(path.read_text().splitlines(), skipinitialspace=True):
            text = row.pop("Date")
            day = dt.datetime.strptime(text, "%Y-%m-%d" if "-" in text else "%d %B %Y").date()
            published[day] = {currency: Decimal(rate) for currency, rate in row.items() if currency and rate != "N/A"}
    return published


def rate_on(published, day, currency):
    if currency == "EUR":
        return Decimal(1)
    recent = [each for each in published if 0 <= (day - each).days <= 7]
    return published[max(recent)].get(currency) if recent else None


def in_euros(amount, rate):
    return rate and cents(Fraction(amount) / Fraction(rate))


def _is_valid(row):
    return "status" not in row or (
        row["status"] in ("placed", "paid", "shipped", "cancelled") and re.fullmatch(r"\d+\.\d\d", row["total_amount"])
    )


class Oracle:
    def __init__(self, root):
        self.root = root
        self.published = read_rates(root.glob("reference/ecb/*.csv"))
        self.broken = self.late = self.repeated = 0
        names = ("customers", "products", "orders", "order_items")
        self.history = {name: self._read_changes(name) for name in names}
        self.current = {
            name: {key: changes[-1][1] for key, changes in keys.items() if changes[-1][1]}
            for name, keys in self.history.items()
        }

    def _read_changes(self, table):
        """Each key's times and rows, in the log's order. A delete has no row."""
        logs = defaultdict(dict)
        for path in sorted(self.root.glob(f"landing/shop/{table}/*")):
            for line in path.read_text(encoding="utf-8").splitlines():
                try:
                    message = json.loads(line)
                except ValueError:
                    self.broken += 1
                    continue
                if not (value := message["value"]):
                    continue
                if not _is_valid(value["after"] or {}):
                    self.broken += 1
                    continue
                log, lsn = logs[tuple(message["key"].values())], value["source"]["lsn"]
                self.repeated += lsn in log
                self.late += lsn not in log and lsn < max(log, default=0)
                log[lsn] = (EPOCH + dt.timedelta(milliseconds=value["source"]["ts_ms"]), value["after"])
        return {key: [log[lsn] for lsn in sorted(log)] for key, log in logs.items()}

    def _contact_of(self, customer):
        def number(row):
            return row["phone"] and (COUNTRIES.get(row["country"], row["country"]), re.sub(r"\D", "", row["phone"]))

        with max(self.root.glob("landing/crm/contacts/*/*")).open("rb") as file:
            contacts = list(fastavro.reader(file))
        found = [each for each in contacts if each["email"].strip().lower() == customer["email"]]
        found += [each for each in contacts if each["phone"] and number(each) == number(customer)]
        return found[0] if found else None

    @cached_property
    def dim_customer(self):
        rows = []
        for key, changes in self.history["customers"].items():
            contact = self._contact_of(changes[-1][1]) if changes[-1][1] else None
            held = None
            for moment, row in changes:
                values = row and {"country": row["country"], "tier": row["tier"]}
                if values != held and held:
                    rows[-1] |= {"valid_to": moment, "is_current": False}
                if values != held and values:
                    rows.append(
                        {"customer_id": key[0], "valid_from": moment, "valid_to": None, "is_current": True, **values}
                        | {"contact_id": contact and contact["contact_id"]}
                        | {"current_segment": contact and contact["segment"].lower()}
                    )
                held = values
        return rows

    @cached_property
    def dim_product(self):
        rows = []
        for changes in self.history["products"].values():
            last = [row for _, row in changes if row][-1]
            rows.append(
                last
                | {"sku": last["sku"].upper(), "category": last["category"].lower()}
                | {"description": changes[0][1]["description"], "list_price_eur": Decimal(last["list_price_eur"])}
                | {"is_listed": changes[-1][1] is not None}
            )
        return rows

    def _lines_of(self, order):
        return [row for key, row in sorted(self.current["order_items"].items()) if key[0] == order["order_id"]]

    def _customer_of(self, order):
        return [
            row
            for row in self.dim_customer
            if row["customer_id"] == order["customer_id"] and row["valid_from"] <= order["created_at"]
        ][-1]

    @cached_property
    def fact_orders(self):
        rows = []
        for order in self.current["orders"].values():
            day, currency = EPOCH.date() + dt.timedelta(days=order["order_date"]), order["currency"].upper()
            amount, rate = Decimal(order["total_amount"]), rate_on(self.published, day, currency)
            row = order | {
                "order_date": day,
                "created_at": dt.datetime.fromisoformat(order["created_at"]),
                "units": sum(line["quantity"] for line in self._lines_of(order)),
                "currency": currency,
                "total_amount": amount,
                "units_per_eur": rate,
                "total_eur": in_euros(amount, rate),
                "is_provisional": currency != "EUR" and day > max(self.published),
            }
            rows.append(row | {"customer_valid_from": self._customer_of(row)["valid_from"]})
        return rows

    @property
    def fact_order_lines(self):
        products = {row["product_id"]: row for row in self.dim_product}
        for order in self.fact_orders:
            customer, rate, so_far = self._customer_of(order), order["units_per_eur"], 0
            for line in self._lines_of(order):
                product, amount = products[line["product_id"]], Decimal(line["unit_price"]) * line["quantity"]
                yield line | {
                    **{name: order[name] for name in ("order_date", "status", "customer_id", "currency")},
                    "is_provisional": order["is_provisional"],
                    "customer_country": customer["country"],
                    "customer_tier": customer["tier"],
                    "customer_segment": customer["current_segment"],
                    "sku": product["sku"],
                    "product_name": product["name"],
                    "product_category": product["category"],
                    "unit_price": Decimal(line["unit_price"]),
                    "line_amount": amount,
                    "line_eur": rate and in_euros(so_far + amount, rate) - in_euros(so_far, rate),
                }
                so_far += amount

    def _sales_by(self, period):
        groups = defaultdict(list)
        for order in self.fact_orders:
            if order["status"] != "cancelled":
                groups[period(order["order_date"])].append(order)
        return groups.items()

    @property
    def agg_daily_revenue(self):
        for day, orders in self._sales_by(lambda day: day):
            euros = sorted(order["total_eur"] for order in orders if order["total_eur"] is not None)
            yield {
                "order_date": day,
                "orders": len(orders),
                "unique_customers": len({order["customer_id"] for order in orders}),
                "revenue_eur": sum(euros),
                "average_eur": cents(Fraction(sum(euros)) / len(euros)),
                "p50_eur": euros[math.ceil(Fraction(len(euros), 2)) - 1],
                "p95_eur": euros[math.ceil(Fraction(95 * len(euros), 100)) - 1],
                "orders_missing_eur": len(orders) - len(euros),
                "is_provisional": any(order["is_provisional"] for order in orders),
            }

    @property
    def agg_monthly_active_customers(self):
        for month, orders in self._sales_by(lambda day: day.replace(day=1)):
            yield {
                "month": month,
                "month_end": month.replace(day=calendar.monthrange(month.year, month.month)[1]),
                "active_customers": len({order["customer_id"] for order in orders}),
                "orders": len(orders),
            }

    @property
    def dim_date(self):
        for ordinal in range(dt.date(2000, 1, 1).toordinal(), dt.date(2050, 1, 1).toordinal()):
            day = dt.date.fromordinal(ordinal)
            yield {
                "day": day,
                "year": day.year,
                "quarter": (day.month + 2) // 3,
                "month": day.replace(day=1),
                "iso_year": day.isocalendar().year,
                "iso_week": day.isocalendar().week,
                "weekday": calendar.day_name[day.weekday()],
                "is_weekend": day.weekday() >= calendar.SATURDAY,
            }
