"""Seeded orders as plain rows, with their right answer from plain Python.

Over 30 days; 1% repeat an earlier row and 0.1% have an unreadable amount. The increment is 10,000 more on the last day.
"""

import datetime as dt
import json
import random
from collections import defaultdict, deque
from collections.abc import Callable
from pathlib import Path

COLUMNS = ("order_id", "customer_id", "status", "amount", "currency", "order_date", "updated_at")
_DAYS = [str(dt.date(2026, 11, 1) + dt.timedelta(number)) for number in range(30)]
_INCREMENT = 10_000


def write_json(folder: Path, records: int) -> None:
    _write(folder, records, "jsonl", "", lambda row: json.dumps(dict(zip(COLUMNS, row, strict=True))))


def write_csv(folder: Path, records: int) -> None:
    _write(folder, records, "csv", ",".join(COLUMNS) + "\n", lambda row: ",".join(map(str, row)))


def _write(folder: Path, records: int, suffix: str, header: str, as_line: Callable[[tuple], str]) -> None:
    draw, recent = random.Random(7), deque[str](maxlen=1000)
    totals, answers = defaultdict(lambda: [0, 0]), {}
    for step, numbers in {"first": range(records), "increment": range(records, records + _INCREMENT)}.items():
        with (folder / f"{step}.{suffix}").open("w") as file:
            file.write(header)
            for number in numbers:
                chance, cents = draw.random(), draw.randrange(100, 50_000)
                if chance < 0.01 and recent:
                    file.write(draw.choice(recent))
                    continue
                day, is_readable = _DAYS[min(number * 30 // records, 29)], chance < 0.999
                amount = f"{cents // 100}.{cents % 100:02}" if is_readable else "unknown"
                moment = f"{day}T{number // 3600 % 24:02}:{number // 60 % 60:02}:{number % 60:02}.{cents % 1000:03}Z"
                recent.append(as_line((number, draw.randrange(50_000), "placed", amount, "USD", day, moment)) + "\n")
                file.write(recent[-1])
                if is_readable:
                    totals[day][0] += 1
                    totals[day][1] += cents
        answers[step] = {day: list(total) for day, total in totals.items()}
    (folder / "answers.json").write_text(json.dumps(answers))
