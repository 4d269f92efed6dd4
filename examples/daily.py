"""A week of daily runs, each of which reads only the files that are new.

python examples/daily.py

One row fails on day 2 and is replayed on day 5, day 3's file comes a day late, and on day 6 a file
that was taken is changed.
"""

import shutil
from pathlib import Path

import raypipe as rp

HOME = Path("out/daily")
RATES = {"EUR": 1.0, "GBP": 1.2}


def in_euros(sale, rates):
    return {**sale, "euros": sale["amount"] * rates[sale["currency"]]}


def run(rates, name, replay=None):
    """The whole job. A scheduler would call this each morning."""
    sales = rp.read_csv(HOME / "inbox", schema={"amount": float})
    return sales.map(rp.capture(in_euros, rates=rates)).write_parquet(
        HOME / "sales",
        partition_by="day",
        incremental=True,
        max_failures=10,
        run_dir=HOME / "runs" / name,
        replay=replay and HOME / "runs" / replay,
    )


def deliver(day, *sales, name=None):
    lines = [f"{day},{amount},{currency}\n" for amount, currency in sales]
    file = HOME / "inbox" / f"{name or f'day-{day}'}.csv"
    file.write_text("".join(["day,amount,currency\n", *lines]))


def morning(rates, name, replay=None):
    try:
        report = run(rates, name, replay)
        print(f"{name}: {report.rows_written} written, {report.rows_failed} failed")
    except rp.SourceError as error:
        print(f"{name}: {error}")


def main():
    shutil.rmtree(HOME, ignore_errors=True)
    (HOME / "inbox").mkdir(parents=True)

    deliver(1, (10, "EUR"), (20, "GBP"))
    morning(RATES, "day-1")
    deliver(2, (30, "EUR"), (40, "CHF"))  # there is no rate for francs yet
    morning(RATES, "day-2")
    morning(RATES, "day-3")  # nothing has come
    deliver(3, (50, "EUR"))
    deliver(4, (60, "GBP"))
    morning(RATES, "day-4")

    rates = RATES | {"CHF": 1.1}
    morning(rates, "day-5-replay", replay="day-2")
    deliver(5, (70, "CHF"))
    morning(rates, "day-5")

    deliver(1, (10, "EUR"), (20, "GBP"), (5, "EUR"))  # sent again, with one more sale
    deliver(6, (80, "EUR"))
    morning(rates, "day-6")
    (HOME / "inbox/day-1.csv").rename(HOME / "day-1-changed.csv")
    deliver(1, (5, "EUR"), name="day-1-extra")
    deliver(7, (90, "EUR"))
    morning(rates, "day-7")

    rp.read_parquet(HOME / "sales").group_by("day").aggregate(euros=rp.sum("euros")).sort(
        "day"
    ).show()


if __name__ == "__main__":
    main()
