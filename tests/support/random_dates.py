"""Random times and durations, and damaged text."""

from datetime import datetime, timedelta, timezone

_SPAN = (datetime.max - datetime.min) // timedelta.resolution


def random_time(random, is_aware=False):
    if random.random() < 0.3:
        moment = datetime.min + random.randrange(_SPAN) * timedelta.resolution
    else:
        moment = datetime(1960, 1, 1) + timedelta(seconds=random.uniform(0, 3e9))
    if random.random() < 0.2:
        month, day = random.choice([(1, 1), (1, 3), (2, 28), (3, 1), (12, 29), (12, 31)])
        moment = moment.replace(month=month, day=day)
    if random.random() < 0.5:
        moment = moment.replace(microsecond=0)
    minutes = random.choice([0, 0, 60, -300, 330, -1439, 1439])
    return moment.replace(tzinfo=timezone(timedelta(minutes=minutes))) if is_aware else moment


def random_iso_text(random):
    moment = random_time(random, random.random() < 0.5)
    timespec = random.choice(["auto", "auto", "hours", "minutes", "milliseconds"])
    text = moment.isoformat(random.choice("TT _"), timespec).replace("+00:00", "Z")
    if random.random() < 0.2:
        text = text[:10]
    if random.random() < 0.1:
        text = text.replace("-", "", 2)
    return text.replace(":", "") if random.random() < 0.1 else text


def damaged(random, text, letters="0011223456999-+:., TWZz/٣é\0"):
    while random.random() < 0.4:
        at = random.randrange(len(text) + 1)
        new = random.choice(["", random.choice(letters), random.choice(letters)])
        text = text[:at] + new + text[at + random.choice([0, 1, 1, 1, 99]) :]
    return text
