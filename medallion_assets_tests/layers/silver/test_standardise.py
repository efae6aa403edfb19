from medallion_assets_tests.layers.silver.splitting import Refused, assert_fates


def test_a_country_is_known_however_it_is_typed(house):
    unknown = Refused("not_standardisable")
    spellings = {
        "Curacao": "CW",
        "Côte d\u2019Ivoire": "CI",
        "The Netherlands": "NL",
        "united  states": "US",
        "4": "AF",
    }
    cases = [({"id": 1, "c": text}, code) for text, code in (spellings | {"0.4": unknown, "the": unknown}).items()]
    columns = {"id": "long", "c": {"type": "string", "standardise": "country"}}
    assert_fates(house, columns, [*cases, ({"id": 1}, None)], "c", format="events")
    assert_fates(house, columns, [({"id": 1}, None)], "c", format="events")
