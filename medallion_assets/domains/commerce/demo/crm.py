"""A generated CRM, which knows most of the shop's customers and spells their details its own way."""

import datetime as dt
import io
import random

import fastavro

from medallion_assets.domains.commerce.demo.connector import Row
from medallion_assets.domains.commerce.demo.shop import Shop

_SCHEMA = {
    "type": "record",
    "name": "Contact",
    "namespace": "com.example.crm",
    "fields": [
        {"name": "contact_id", "type": "string"},
        *({"name": name, "type": ["null", "string"]} for name in ("email", "full_name", "phone", "country", "segment")),
        {"name": "marketing_opt_in", "type": "boolean"},
        {"name": "modified_at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
    ],
}
_COUNTRIES = {"DE": "Germany", "FR": "FRA", "GB": "UK", "SE": "Sweden", "US": "U.S.A."}
_SEGMENTS = ("Consumer", "Consumer", "Business", "Education")


class Crm:
    def __init__(self, seed: int, shop: Shop) -> None:
        self._chance = random.Random(f"{seed} crm")
        self._shop = shop
        self._contacts: dict[int, Row] = {}

    def extract(self, at: dt.datetime) -> dict[str, bytes]:
        """All contacts, but for one that the day's export drops."""
        for number, customer in self._shop.customers.items():
            if number not in self._contacts and number % 7:
                self._contacts[number] = self._contact(number, customer, at)
        dropped, edited = self._chance.sample(list(self._contacts.values()), 2)
        edited |= {"segment": self._chance.choice(_SEGMENTS), "modified_at": at}
        file = io.BytesIO()
        rows = [row for row in self._contacts.values() if row is not dropped]
        fastavro.writer(file, _SCHEMA, rows, codec="deflate", sync_marker=self._chance.randbytes(16))
        return {f"landing/crm/contacts/day={at.date()}/generated-contacts.avro": file.getvalue()}

    def _contact(self, number: int, customer: Row, at: dt.datetime) -> Row:
        return {
            "contact_id": f"C-{7000 + number}",
            # Some gave the sales team another address, so only their phone number matches.
            "email": f" {customer['email'].title()}" if number % 5 else f"office{number}@example.org",
            "full_name": customer["full_name"],
            "phone": customer["phone"] and "".join(filter(str.isdigit, customer["phone"])),
            "country": _COUNTRIES[customer["country"]],
            "segment": self._chance.choice(_SEGMENTS),
            "marketing_opt_in": self._chance.random() < 0.6,
            "modified_at": at,
        }
