"""A generated shop. Its people are made up, with example addresses and numbers reserved for fiction."""

import datetime as dt
import random
from collections.abc import Callable
from decimal import Decimal
from itertools import cycle

from medallion_assets.domains.commerce.demo.connector import UNAVAILABLE, Connector, Row
from medallion_assets.domains.commerce.demo.rates import DISCONTINUED, USUAL

_FIRST_NAMES = ("Ada", "Bruno", "Chloé", "Dev", "Elin", "Farid", "Greta", "Hugo", "Imani", "Jonas", "Keiko", "Luis")
_LAST_NAMES = ("Alder", "Birch", "Cedar", "Elm", "Hazel", "Larch", "Maple", "Rowan", "Willow")
# The currency, and a phone number but for its last two digits.
_COUNTRIES = {
    "DE": ("EUR", "030 231250"),
    "FR": ("EUR", "01 99 00 12 "),
    "GB": ("GBP", "020 7946 00"),
    "SE": ("SEK", "08-465 004 "),
    "US": ("USD", "(202) 555-01"),
}
_CATALOGUE = {
    "Coffee": ("Espresso beans", "Filter roast", "Decaf blend", "Cold brew pack"),
    "Tea": ("Sencha", "Earl Grey", "Rooibos", "Oolong"),
    "Equipment": ("Hand grinder", "Kettle", "Scale", "Moka pot"),
}
_TIERS = ("standard", "plus", "premium")
_NEXT_STATUS = {"placed": "paid", "paid": "shipped"}
_FAULTS: tuple[Row, ...] = ({"status": "teleported"}, {"total_amount": "12.345"}, {}, {"total_amount": "-5.00"})
_FIRST_ORDER = 1001
_ORDERS_A_RARE_EVENT = 30


class Shop:
    def __init__(self, seed: int, opened: dt.datetime) -> None:
        self.connector = Connector(seed)
        self.customers: dict[int, Row] = {}
        self._chance = random.Random(f"{seed} shop")
        self._products: dict[int, Row] = {}
        self._open_orders: dict[int, Row] = {}
        self._buyers: set[int] = set()
        self._closed_accounts: list[Row] = []
        self._last_customer, self._last_order = 0, _FIRST_ORDER - 1
        self._faults = cycle(_FAULTS)
        self._now = opened - dt.timedelta(hours=1)
        self._rare_events = cycle(
            (self._send_broken, self._close_account, self._send_broken, self._reopen_account, self._delete_test_order)
        )
        self._take_snapshot()
        self.connector.send("products", "d", self._products.pop(len(self._products)), opened)

    def trade(self, start: dt.datetime, end: dt.datetime, orders: int) -> None:
        """About this many orders, and all else that happens meanwhile."""
        orders += self._chance.randint(0, orders // 3)
        events: list[Callable[[], None]] = [self._place_order] * orders + [self._advance_order] * (orders * 3 // 2)
        events += self._chance.choices((self._sign_up, self._edit_customer, self._reprice), (2, 3, 1), k=orders // 3)
        if self._chance.randrange(_ORDERS_A_RARE_EVENT) < orders:
            events.append(next(self._rare_events))
        self._chance.shuffle(events)
        for event, share in zip(events, sorted(self._chance.random() for _ in events), strict=True):
            moment = start + (end - start) * share
            self._now = moment.replace(microsecond=moment.microsecond // 1000 * 1000)
            event()

    def _send(self, table: str, op: str, row: Row) -> None:
        self.connector.send(table, op, row, self._now)

    def _take_snapshot(self) -> None:
        for _ in range(50):
            self._sign_up("r")
        for category, names in _CATALOGUE.items():
            for name in names:
                number = len(self._products) + 1
                self._products[number] = {
                    "product_id": number,
                    "sku": f"{category[:3]}-{number:03}",
                    "name": name,
                    "category": category,
                    "description": f"{name}, from our {category.lower()} range.",
                    "list_price_eur": self._price(),
                }
                self._send("products", "r", self._products[number])

    def _price(self) -> str:
        return f"{self._chance.randint(4, 45)}.{self._chance.choice(('00', '50', '95'))}"

    def _sign_up(self, op: str = "c") -> None:
        number = self._last_customer = self._last_customer + 1
        first, last = self._chance.choice(_FIRST_NAMES), self._chance.choice(_LAST_NAMES)
        self.customers[number] = {
            "customer_id": number,
            "email": f"{last}{number}@example.com".lower(),
            "full_name": f"{first} {last}",
            **self._address(number),
            "tier": _TIERS[0],
            "created_at": _zoned(self._now - dt.timedelta(days=self._chance.randint(1, 400) if op == "r" else 0)),
        }
        self._send("customers", op, self.customers[number])

    def _address(self, number: int) -> Row:
        country = self._chance.choice(list(_COUNTRIES))
        return {"phone": f"{_COUNTRIES[country][1]}{number:02}" if number < 100 else None, "country": country}

    def _edit_customer(self) -> None:
        customer = self._chance.choice(list(self.customers.values()))
        moves = self._chance.random() < 0.3
        customer |= self._address(customer["customer_id"]) if moves else {"tier": self._chance.choice(_TIERS[1:])}
        self._send("customers", "u", customer)

    def _close_account(self) -> None:
        if idle := sorted(self.customers.keys() - self._buyers):
            self._closed_accounts.append(self.customers.pop(self._chance.choice(idle)))
            self._send("customers", "d", self._closed_accounts[-1])

    def _reopen_account(self) -> None:
        if self._closed_accounts:
            customer = self._closed_accounts.pop()
            self.customers[customer["customer_id"]] = customer
            self._send("customers", "c", customer)

    def _reprice(self) -> None:
        product = self._chance.choice(list(self._products.values()))
        product["list_price_eur"] = self._price()
        self._send("products", "u", product | {"description": UNAVAILABLE})

    def _place_order(self) -> None:
        order, _ = self._new_order()
        self._open_orders[order["order_id"]] = order

    def _delete_test_order(self) -> None:
        order, lines = self._new_order()
        for line in lines:
            self._send("order_items", "d", line)
        self._send("orders", "d", order)

    def _new_order(self) -> tuple[Row, list[Row]]:
        number = self._last_order = self._last_order + 1
        customer = self._chance.choice(list(self.customers.values()))
        self._buyers.add(customer["customer_id"])
        # One order is in a currency that has no rate any more.
        currency = DISCONTINUED if number == _FIRST_ORDER + 70 else _COUNTRIES[customer["country"]][0]
        products = self._chance.sample(list(self._products.values()), self._chance.randint(1, 3))
        lines = [
            {
                "order_id": number,
                "line_number": line,
                "product_id": product["product_id"],
                "quantity": self._chance.choice((1, 1, 1, 2, 3)),
                "unit_price": f"{Decimal(product['list_price_eur']) * USUAL.get(currency, 1):.2f}",
            }
            for line, product in enumerate(products, 1)
        ]
        order = {
            "order_id": number,
            "customer_id": customer["customer_id"],
            "status": "placed",
            "currency": currency.lower(),
            "total_amount": str(sum(Decimal(line["unit_price"]) * line["quantity"] for line in lines)),
            "order_date": (self._now.date() - dt.date(1970, 1, 1)).days,
            "created_at": _zoned(self._now),
        }
        self._send("orders", "c", order)
        for line in lines:
            self._send("order_items", "c", line)
        return order, lines

    def _advance_order(self) -> None:
        if self._open_orders:
            order = self._chance.choice(list(self._open_orders.values()))
            order["status"] = "cancelled" if self._chance.random() < 0.07 else _NEXT_STATUS[order["status"]]
            if order["status"] not in _NEXT_STATUS:
                del self._open_orders[order["order_id"]]
            self._send("orders", "u", order)

    def _send_broken(self) -> None:
        if not self._open_orders:
            self._place_order()
        order, fault = self._chance.choice(list(self._open_orders.values())), next(self._faults)
        self.connector.send("orders", "u", order | fault, self._now, cut_short=not fault)
        # Until its correction comes, the order is out of date, and Gold waits.
        self.connector.send("orders", "u", order, self._now, on_time=True)


def _zoned(moment: dt.datetime) -> str:
    return f"{moment:%Y-%m-%dT%H:%M:%S.%f}Z"
