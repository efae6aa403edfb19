"""The catalogue's page, opened from disk in Chromium."""

import itertools
import os
import subprocess

import pytest
from playwright.sync_api import expect

from medallion_assets_tests.services.programs import browser
from medallion_assets_tests.shop import certify, order
from medallion_assets_tests.support import MEDALLION, Lakehouse, invoke

pytestmark = pytest.mark.services
MARKUP = """</script><img src=x onerror="window.ran=1"><script>window.ran=1</script><!-- {{ 7*7 }} ]]> &amp; `a`"""
LONG = "a_" * 40 + "z"
MODEL = "def opaque(t):\n    return t.select('id', 'amount')\n"
# The lowest contrast of any visible text with what lies behind it, as WCAG defines it.
CONTRAST = """() => {
  const paint = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
  const luminance = (colours) => {
    for (const colour of colours) { paint.fillStyle = colour; paint.fillRect(0, 0, 1, 1); }
    const [r, g, b] = [...paint.getImageData(0, 0, 1, 1).data].map((each) => each / 255)
      .map((each) => (each <= 0.04045 ? each / 12.92 : ((each + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const hasText = (each) => [...each.childNodes].some((node) => node.nodeType === 3 && node.data.trim());
  const texts = [...document.body.querySelectorAll("*")].filter((each) => hasText(each) && each.checkVisibility());
  return Math.min(...texts.map((text) => {
    const behind = [];
    for (let each = text; each; each = each.parentElement) behind.unshift(getComputedStyle(each).backgroundColor);
    const ratio = luminance([...behind, getComputedStyle(text).color]) / luminance(behind);
    return Math.max(ratio, 1 / ratio);
  }));
}"""


@pytest.fixture(scope="module")
def window():
    with browser(None, permissions=["clipboard-read", "clipboard-write"]) as opened:
        yield opened


@pytest.fixture
def page(window):
    """It must ask for nothing but its own file, and log no error, as for a breach of its policy."""
    opened, faults = window.new_page(), []
    opened.on("request", lambda request: "/catalog.html" in request.url or faults.append(request.url))
    opened.on("console", lambda message: faults.append(message.text))
    opened.on("pageerror", faults.append)
    yield opened
    opened.close()
    assert faults == []


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    house = Lakehouse(tmp_path_factory.mktemp("shop"))
    house.source({"id": "long", "day": "date", "amount": {"type": "decimal(12,2)", "aliases": [MARKUP]}})
    house.write("catalog_models.py", MODEL)
    tables = {
        "paid": {"sql": "select id, day, amount * 2 as doubled from test_clean.t", "publish": False},
        "daily": {
            "sql": "select day, sum(doubled) as revenue from test_mart.paid group by day",
            "description": "Takings of the café.",
            "key": ["day"],
            "partition": "day",
            "columns": {"revenue": {"description": "Before refunds."}},
            "checks": {"small": {"sql": "from daily where revenue > 12", "severity": "warn"}},
        },
        "order": {
            "sql": f'select id as "select", amount as "Größe - netto", id as {LONG} from test_clean.t',
            "description": MARKUP,
            "columns": {"select": {"description": MARKUP}},
            "checks": {"any": {"sql": "select 1 where false", "description": MARKUP}},
        },
        "opaque": {
            "model": "catalog_models:opaque",
            "inputs": {"t": "test_clean.t"},
            "columns": {"id": {"type": "long", "derived_from": ["t.id"]}, "amount": "decimal(12,2)"},
        },
    }
    consumer = {"url": f"https://bi.example/{MARKUP}", "owner": MARKUP, "description": MARKUP, "tables": ["order"]}
    house.product(tables, owner=MARKUP, description=MARKUP, consumers={"board": consumer, "everything": {}})
    house.land(order(1, 1, 1, 5), order(2, 2, 2, 6), order(3, 3, 4, 7))
    house.run()
    certify(house, 2)
    house.land(order(4, 4, 1, 1))
    house.run()
    invoke(house, "catalog")
    return house


def visit(page, house, address=""):
    page.goto(f"{(house.root / 'lake/catalog.html').as_uri()}#{address}")
    return page.get_by_role("article")


def boxes(view):
    """Each box of the lineage from the top: its name, and the columns in it."""
    drawn = sorted(view.locator(".node").all(), key=lambda box: box.bounding_box()["y"])
    return [(box.locator(".label").text_content(), box.locator("li").all_text_contents()) for box in drawn]


def test_a_table_s_page_says_what_the_lake_holds(page, shop):
    view = visit(page, shop, "test_mart.daily")
    expect(view.get_by_role("heading", level=1)).to_have_text("test_mart.daily")
    for text in ("1.0.0", "One row for each day", "2026-03-01 to 2026-03-02", "Days held", "All input is taken in"):
        expect(view).to_contain_text(text)
    expect(view.get_by_role("row", name="revenue")).to_contain_text("DECIMAL(38,2) Before refunds.")
    expect(view.locator(".checks li").first).to_contain_text("It failed for 1 row on 2026-03-04.")
    expect(view.locator(".consumers li")).to_have_text(["everything dashboard"])
    expect(view.get_by_role("img", name="Rows by day from 2026-03-01 to 2026-03-04")).to_be_visible()
    assert [bar.get_attribute("class") for bar in view.locator("rect").all()] == ["held", "certified", "open"]


def test_a_column_is_followed_to_its_source_and_what_is_unknown_is_marked(page, shop):
    view = visit(page, shop, "test_mart.daily")
    view.get_by_role("link", name="revenue").click()
    expect(view.get_by_label("Follow a column")).to_be_focused()
    assert boxes(view) == [
        ("landing/app/t/", ["amount", MARKUP]),
        ("raw_app.t", ["payload"]),
        ("test_clean.t", ["amount"]),
        ("test_mart.paid", ["doubled"]),
        ("test_mart.daily", ["revenue"]),
    ]
    expect(view.locator(".steps")).to_contain_text("test_mart.paid.doubled comes from test_clean.t.amount.")
    expect(view.locator("path.unknown")).to_have_count(0)

    view = visit(page, shop, "test_mart.opaque/amount")
    expect(view.locator(".target")).to_contain_text("does not say from which columns")
    assert [columns for _, columns in boxes(view)] == [[], [], [], ["amount"]]
    expect(view.locator("path.unknown")).to_have_count(3)
    view.get_by_label("Follow a column").select_option("id")
    page.reload()
    assert [columns for _, columns in boxes(view)] == [["id"], ["payload"], ["id"], ["id"]]


@pytest.mark.parametrize(
    ("words", "found"),
    [
        ("DAILY", ["daily"]),
        ("cafe", ["daily"]),
        ("refunds takings", ["daily"]),
        ("größe", ["order"]),
        ("amount", ["opaque"]),
        ("refunds amount", []),
        ("(.*[\\", []),
    ],
)
def test_search_covers_tables_columns_and_descriptions(page, shop, words, found):
    view = visit(page, shop)
    page.get_by_role("searchbox").fill(words)
    expect(view.get_by_role("heading", level=2)).to_have_text([f"test_mart.{name}" for name in found])
    expect(page.get_by_role("status")).to_have_text("1 table found" if found else "No table found")


def test_all_of_it_works_by_keyboard(page, shop):
    view, keys = visit(page, shop), page.keyboard
    keys.press("Tab")
    keys.press("Enter")
    expect(view.get_by_role("heading", name="Gold tables")).to_be_focused()
    keys.type("/refunds")
    for key in ("ArrowDown", "ArrowDown", "Enter"):
        keys.press(key)
    choice = view.get_by_label("Follow a column")
    expect(choice).to_be_focused()
    expect(choice).to_have_value("revenue")
    keys.press("ArrowUp")
    expect(view.locator(".target li")).to_have_text(["day"])

    page.go_back()
    expect(page.get_by_role("searchbox")).to_have_value("refunds")
    keys.press("Escape")
    expect(view.get_by_role("heading", level=1)).to_have_text("Gold tables")
    keys.type("daily\n")
    expect(view.get_by_role("heading", name="test_mart.daily")).to_be_focused()
    for key in ("Tab", "Tab", "Enter"):
        keys.press(key)
    expect(page.get_by_role("status")).to_have_text("Copied")


def test_what_is_copied_runs_as_it_is(page, shop):
    view = visit(page, shop, "test_mart.order")
    view.get_by_role("button", name="Copy SQL").click()
    expect(page.get_by_role("status")).to_have_text("Copied")
    query = page.evaluate("navigator.clipboard.readText()")
    assert query == view.locator("pre").text_content()
    assert sorted(row[0] for row in shop.gold(query)) == [1, 2, 3, 4]

    view.get_by_role("button", name="Copy as a command").click()
    page.wait_for_function("async () => (await navigator.clipboard.readText()).startsWith('medallion')")
    command = page.evaluate("navigator.clipboard.readText()")
    path = {"PATH": f"{MEDALLION.parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(["sh", "-c", command], cwd=shop.root, env=os.environ | path, capture_output=True, text=True)
    assert "(4 rows)" in done.stdout, done.stderr


def test_users_text_stays_text(page, shop):
    view = visit(page, shop, "test_mart.order/Gr%C3%B6%C3%9Fe%20-%20netto")
    for place in (".lead", ".owner", ".columns", ".checks", ".consumers", ".node.source"):
        expect(view.locator(place)).to_contain_text(MARKUP)
    assert view.get_by_role("link", name="board").get_attribute("href") == f"https://bi.example/{MARKUP}"
    page.get_by_role("searchbox").fill("<img onerror")
    expect(view.locator("mark").first).to_have_text("<img")
    assert page.evaluate("[window.ran, document.images.length, document.scripts.length]") == [None, 0, 2]


@pytest.mark.parametrize("address", ["nothing", "search", "test_mart.paid", "test_mart.daily/%E0%A4", "a/b/c"])
def test_a_wrong_address_still_shows_a_page(page, shop, address):
    expect(visit(page, shop, address).get_by_role("heading", level=1)).to_be_visible()


def test_the_policy_lets_nothing_else_load_or_run(window, shop):
    page = window.new_page()
    visit(page, shop)
    page.evaluate("""() => {
      window.refused = [];
      addEventListener("securitypolicyviolation", (event) => refused.push(event.effectiveDirective));
      document.body.append(Object.assign(document.createElement("script"), { textContent: "window.ran = 1" }));
      document.body.append(Object.assign(new Image(), { src: "beside.png" }));
      fetch("beside.json").catch(() => {});
    }""")
    page.wait_for_function("() => refused.length === 3")
    assert page.evaluate("[window.ran, refused.sort()]") == [None, ["connect-src", "img-src", "script-src-elem"]]
    page.close()


@pytest.mark.parametrize("address", ["", "test_mart.daily/revenue", "test_mart.order"])
def test_a_narrow_screen_needs_no_sideways_scrolling(page, shop, address):
    page.set_viewport_size({"width": 320, "height": 640})
    view = visit(page, shop, address)
    expect(page.get_by_role("searchbox")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    assert view.locator(".panel, .facts").evaluate_all("all => all.every((e) => e.scrollWidth <= e.clientWidth)")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_is_legible_in_light_and_dark(page, shop, scheme):
    def is_dark():
        return int(page.evaluate("getComputedStyle(document.body).backgroundColor")[4:].split(",")[0]) < 128

    page.emulate_media(color_scheme=scheme)
    for address in ("", "test_mart.daily/revenue"):
        expect(visit(page, shop, address)).to_have_id(address.partition("/")[0] or "overview")
        assert page.evaluate(CONTRAST) >= 4.5
    assert is_dark() == (scheme == "dark")
    page.get_by_role("button", name="Dark theme").click()
    assert is_dark() != (scheme == "dark")


def test_an_old_page_says_how_old_it_is(page, shop):
    page.add_init_script("const now = Date.now(); Date.now = () => now + 3 * 86400000")
    visit(page, shop)
    expect(page.get_by_role("banner")).to_contain_text("3 days ago")


def test_500_tables_can_be_searched_and_drawn(page, house):
    house.source({"id": "long", **{f"c{n}": "long" for n in range(10)}})
    for product in range(10):
        tables = {}
        for n in range(product * 50, product * 50 + 50):
            above = f"test_mart.t{n - 1}" if n % 10 else "test_clean.t"
            tables[f"t{n}"] = {"sql": f"from {above}", "description": f"Marked w{n}w."}
        house.product(tables, f"product{product}")
    every = " union all ".join(f"select id from test_mart.t{n}" for n in range(9, 500, 10))
    house.product({"everything": {"sql": every}}, "top")
    invoke(house, "catalog")

    view = visit(page, house)
    expect(view.get_by_role("heading", level=3)).to_have_count(501)
    page.get_by_role("searchbox").fill("c7")
    expect(page.get_by_role("status")).to_have_text("500 tables found")
    page.get_by_role("searchbox").fill("w499w")
    page.keyboard.press("Enter")
    expect(view.get_by_role("heading", level=1)).to_have_text("test_mart.t499")
    expect(page.get_by_role("navigation").get_by_role("link", name="t499")).to_be_in_viewport()

    view = visit(page, house, "test_mart.everything/id")
    expect(view.locator(".node")).to_have_count(504)
    edges = "(e) => [e.offsetTop, e.offsetLeft, e.offsetTop + e.offsetHeight, e.offsetLeft + e.offsetWidth]"
    places = view.locator(".node").evaluate_all(f"all => all.map({edges})")
    for one, other in itertools.combinations(places, 2):
        assert one[2] <= other[0] or other[2] <= one[0] or one[3] <= other[1] or other[3] <= one[1]
