import datetime as dt
import random

import polars as pl
import pytest

from medallion_assets.models import flag_jumps

NOON = dt.datetime(2026, 3, 2, 12, tzinfo=dt.UTC)
KM = 1 / 111.19508  # degrees of latitude
STEP_KM = 0.04
# How far east of the road each kind of point lies: good, wild, and wild somewhere else.
ASIDE_KM = {".": 0, "W": 9, "V": -40}


def track(picture, name="a", pauses=()):
    """A drive north with a point every 4 s, and a pause of a minute before each place in `pauses`."""
    return [
        {
            "track": name,
            "place": n,
            "event_time": NOON + dt.timedelta(seconds=4 * n + 60 * sum(n >= pause for pause in pauses)),
            "latitude": n * STEP_KM * KM,
            "longitude": ASIDE_KM.get(mark, 1) * KM,
        }
        for n, mark in enumerate(picture)
    ]


def judged(points):
    return flag_jumps(pl.LazyFrame(points), "track").sort("track", "place").collect()


@pytest.mark.parametrize(
    "picture",
    [
        "......W......", "W......", "......W", ".W.", "W..", ".W......", "......W.", "WW......", "......WV......",
        "......W.W......", "......W.V.W..W......", "........WWWWWWW........", ".......", ".",
    ],
)  # fmt: skip
def test_wild_points_are_flagged_and_the_good_ones_around_them_are_not(picture):
    rows = judged(track(picture))
    assert rows["is_jump"].to_list() == [mark != "." for mark in picture]
    assert rows["step_km"].sum() == pytest.approx((picture.rindex(".") - picture.index(".")) * STEP_KM)


@pytest.mark.parametrize("pause", [6, 7])
def test_a_wild_point_that_a_pause_excuses_on_one_side_does_not_condemn_its_neighbour(pause):
    assert judged(track("......n......", pauses=[pause])).filter("is_jump")["place"].to_list() == [6]


def test_a_track_that_moves_for_good_loses_one_point_and_gains_no_distance():
    rows = judged(track("........" + "W" * 30))
    assert rows["is_jump"].sum() == 1
    assert rows["step_km"].sum() == pytest.approx(35 * STEP_KM, rel=1e-3)


@pytest.mark.parametrize(("km_h", "flagged"), [(299, 0), (301, 1)])
def test_the_limit_is_300_km_h(km_h, flagged):
    first, second = track("..")
    assert judged([first, second | {"latitude": km_h / 900 * KM}])["is_jump"].sum() == flagged


def test_tracks_are_judged_apart_in_whatever_order_their_points_come():
    chance = random.Random(7)
    pictures = {
        f"{n:03}": "".join(chance.choice("WV") if chance.random() < 0.08 else "." for _ in range(60))
        for n in range(200)
    }
    points = [point for name, picture in pictures.items() for point in track(picture, name)]
    chance.shuffle(points)
    assert judged(points)["is_jump"].to_list() == [mark != "." for picture in pictures.values() for mark in picture]


def test_a_step_over_the_date_line_is_short_and_points_with_no_place_are_left_out():
    points = [
        point | {"longitude": at}
        for point, at in zip(track("...."), (179.9999, None, float("nan"), -179.9999), strict=True)
    ]
    rows = judged(points)
    assert rows.select("place", "is_jump").rows() == [(0, False), (3, False)]
    assert rows["step_km"].sum() == pytest.approx(0.122, abs=0.001)
    assert flag_jumps(pl.LazyFrame(points).clear(), "track").collect().is_empty()
