import hmac
import stat

import pytest

from medallion_assets_tests.layers.silver.splitting import Refused, assert_fates
from medallion_assets_tests.support import change
from medallion_resources.errors import UsageError
from medallion_resources.token_key import KEY_VARIABLE, TokenKey

SECRET = "a key that only the tests use"
EMAIL = "someone@example.com"


def token(text, secret=SECRET):
    return hmac.new(secret.encode(), text.encode(), "sha256").hexdigest()


@pytest.mark.parametrize(
    ("column", "value"),
    [({"type": "long"}, 10), ({"type": "decimal(9,2)"}, "10.00"), ({"type": "string", "trim": True}, " 10 ")],
)
def test_a_value_has_one_token_whatever_its_type(house, column, value):
    cases = [({"id": 1, "v": value}, token("10")), ({"id": 1, "v": None}, None)]
    columns = {"id": "long", "v": column | {"pii": "token"}}
    assert_fates(house, columns, cases, "v", format="events", token_key=TokenKey(SECRET))


def test_rules_judge_the_value_and_quarantine_shows_only_its_token(house):
    columns = {"id": {"type": "long", "pii": "token", "max": 5}}
    cases = [({"id": 5}, token("5")), ({"id": 6}, Refused("above_max"))]
    result = assert_fates(house, columns, cases, "id", format="events", token_key=TokenKey(SECRET))
    assert result.quarantine["key"].to_list() == [f'["{token("6")}"]']


def test_a_new_project_gets_a_private_key_and_then_takes_no_other(house, monkeypatch):
    email = {"type": "string", "pii": "token", "case": "lower"}
    house.source({"email": email})
    house.source({"id": "long", "email": email | {"references": "test_clean.t.email"}}, table="u", format="events")
    house.land(*(change("c", 1, {"email": each}) for each in (EMAIL, "b")), change("d", 2, before={"email": "B"}))
    house.land({"id": 1, "email": EMAIL.upper()}, table="u")
    assert house.run().failing("test_clean.u") == set()

    file = house.workspace().project.paths.token_key
    secret = file.read_text().strip()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert f"/{file.name}" in (house.root / ".gitignore").read_text().splitlines()
    assert house.rows("test_clean.t", "email") == house.rows("test_clean.u", "email") == [(token(EMAIL, secret),)]
    assert not any(secret.encode() in each.read_bytes() for each in (house.root / "lake").rglob("*") if each.is_file())

    house.land(change("c", 3, {"email": "c"}))
    before = house.snapshots()
    file.unlink()
    with pytest.raises(UsageError, match="no key is set"):
        house.run()
    monkeypatch.setenv(KEY_VARIABLE, SECRET)
    with pytest.raises(UsageError, match="were made with the key") as error:
        house.run()
    assert SECRET not in str(error.value)
    assert house.snapshots() == before
    monkeypatch.setenv(KEY_VARIABLE, secret)
    house.run()
    assert (token("c", secret),) in house.rows("test_clean.t", "email")
    assert not file.exists()


def test_a_short_key_is_refused(house, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, "short")
    house.source({"email": {"type": "string", "pii": "token"}})
    house.land(change("c", 1, {"email": EMAIL}))
    with pytest.raises(UsageError, match="shorter than"):
        house.run()
