"""Ten million GPS pings, with their trips and payments, to Gold; then the late ends of 100 trips."""

import datetime as dt
import json
import os
import pickle
import shutil
import sys
import tempfile
from pathlib import Path

from medallion_assets_tests.benchmarks._running import MEDALLION, apart, generated, timed

PINGS, LATE_TRIPS = 10_000_000, 100
DAYS = [dt.date(2026, 3, 2) + dt.timedelta(n) for n in range(3)]
_SHIFT_S = 8 * 3600


def measure(scale: float) -> dict[str, float]:
    with generated(mobility, round(PINGS * scale)) as feeds, tempfile.TemporaryDirectory() as name:
        project, answers = Path(name), json.loads((feeds / "answers.json").read_text())
        shutil.copytree(feeds / "first", project, copy_function=os.link, dirs_exist_ok=True)
        steps = {"first": timed([MEDALLION, "run"], project)}
        before = apart(_files, project)
        shutil.copytree(feeds / "late", project, copy_function=os.link, dirs_exist_ok=True)
        steps["late"] = timed([MEDALLION, "run"], project)
        partitions = apart(_checked_rewrites, project, feeds, before)
    figures = {f"{step}_{unit}": value for step, taken in steps.items() for unit, value in taken.items()}
    return answers | {"records_per_s": answers["records"] / figures["first_wall_s"]} | figures | partitions


def mobility(folder: Path, pings: int) -> None:
    from medallion_assets.domains.mobility import demo
    from medallion_assets.domains.mobility.demo.driving import TICK_S
    from medallion_assets_tests.domains.mobility.lakehouse import deliver, new_house

    seconds = pings * TICK_S / len(DAYS) / len(demo.CITIES)
    drivers, truth = max(2, round(seconds / _SHIFT_S)), demo.Truth()
    fleets = [demo.Fleet(1, city, truth, DAYS[0], drivers) for city in demo.CITIES]
    fleets[0].trips_to_withhold = LATE_TRIPS
    shutil.rmtree(folder / "first", ignore_errors=True)
    new_house(folder / "first").write("medallion.yaml", f"first_day: {DAYS[0]}\n")
    lines = {}
    for files in demo.deliveries(fleets, DAYS, round(seconds / drivers)):
        deliver(folder / "first", files)
        lines |= {name: content.count(b"\n") - name.endswith(".csv") for name, content in files.items()}
    deliver(folder / "late", fleets[0].producer.deliver_withheld())
    late = {(fleets[0].city.region, day) for days in fleets[0].withheld.values() for day in days}
    (folder / "truth.pickle").write_bytes(pickle.dumps((truth, late)))
    counts = {
        "pings": sum(count for name, count in lines.items() if "location_pings" in name),
        "records": sum(lines.values()),
        "late_trips": len(fleets[0].withheld),
    }
    (folder / "answers.json").write_text(json.dumps(counts))


def _files(project: Path) -> dict:
    from medallion_assets_tests.domains.mobility.lakehouse import Lakehouse, data_files

    return data_files(Lakehouse(project))


def _checked_rewrites(project: Path, feeds: Path, before: dict) -> dict[str, float]:
    from medallion_assets_tests.domains.mobility.lakehouse import differences, rewritten

    truth, late = pickle.loads((feeds / "truth.pickle").read_bytes())
    if wrong := differences(project, truth):
        sys.exit(f"Gold differs from the generator's truth in {len(wrong)} places, such as {wrong[0]}")
    changed = {place[1:] for place in rewritten(before, _files(project))}
    if not changed or changed - late:
        sys.exit(f"The late trips are in {sorted(late)}, and {sorted(changed)} were rewritten")
    return {"partitions": len({place[1:] for place in before}), "late_partitions_rewritten": len(changed)}
