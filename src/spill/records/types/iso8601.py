"""Days and nanoseconds since 1970 as ISO 8601 text, as Java prints them, and back. Any year will do."""

import re
from datetime import UTC, datetime, time, timedelta

MILLISECOND = 10**6
SECOND = 10**9
DAY = 86_400 * SECOND
EPOCH = datetime(1970, 1, 1)
# The calendar repeats every 400 years, which carries any day into the range of `datetime`.
_DAYS_IN_400_YEARS = 146_097


def date_text(days: int) -> str:
    cycles, days = divmod(days, _DAYS_IN_400_YEARS)
    day = EPOCH + timedelta(days)
    return calendar_text(day.year + 400 * cycles, day.month, day.day)


def calendar_text(year: int, month: int, day: int) -> str:
    year_text = f"{year:04}" if 0 <= year <= 9999 else f"{year:+05}"
    return f"{year_text}-{month:02}-{day:02}"


def parse_date(text: str) -> int:
    found = re.fullmatch(r"([+-]?[0-9]{4,})-([0-9]{2})-([0-9]{2})", text)
    if not found:
        raise ValueError("it is no date")
    year, month, day = map(int, found.groups())
    cycles, year = divmod(year - 2000, 400)
    return (datetime(2000 + year, month, day) - EPOCH).days + cycles * _DAYS_IN_400_YEARS


def fraction_text(nanoseconds: int) -> str:
    """What follows the seconds: nothing, or a point and 3, 6 or 9 digits."""
    return re.sub(r"\.?(000)+$", "", f".{nanoseconds:09}")


def clock_text(nanoseconds: int) -> str:
    seconds, fraction = divmod(abs(nanoseconds), SECOND)
    sign = "-" if nanoseconds < 0 else ""
    return f"{sign}{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{fraction_text(fraction)}"


def short_clock_text(nanoseconds: int) -> str:
    """As a `LocalTime` prints, which leaves out the seconds of a full minute."""
    return clock_text(nanoseconds).removesuffix(":00")


def parse_clock(text: str) -> int:
    found = re.fullmatch(r"(-?)([0-9]{2,}):([0-5][0-9])(?::([0-5][0-9])(?:\.([0-9]{1,9}))?)?", text)
    if not found:
        raise ValueError("it is no time of day")
    sign, hours, minutes, seconds, digits = found.groups("")
    nanoseconds = (int(hours) * 3600 + int(minutes) * 60 + int(seconds or 0)) * SECOND + int(digits.ljust(9, "0"))
    return -nanoseconds if sign else nanoseconds


def clock_value(nanoseconds: int) -> time | None:
    """None where a `time` cannot hold it."""
    if nanoseconds % 1000 or not 0 <= nanoseconds < DAY:
        return None
    return (EPOCH + timedelta(microseconds=nanoseconds // 1000)).time()


def moment_text(nanoseconds: int, *, utc: bool) -> str:
    days, of_day = divmod(nanoseconds, DAY)
    return f"{date_text(days)}T{clock_text(of_day)}{'Z' if utc else ''}"


def moment_value(nanoseconds: int, *, utc: bool) -> datetime | str:
    """The text, where a `datetime` cannot hold the moment."""
    microseconds, finer = divmod(nanoseconds, 1000)
    if finer:
        return moment_text(nanoseconds, utc=utc)
    try:
        return (EPOCH + timedelta(microseconds=microseconds)).replace(tzinfo=UTC if utc else None)
    except OverflowError:
        return moment_text(nanoseconds, utc=utc)


def parse_moment(value: object) -> int:
    """Takes a `datetime` or its text. One with a zone is moved to UTC, and one without counts as being there."""
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC).replace(tzinfo=None)
    day, _, clock = str(value).removesuffix("Z").replace(" ", "T").partition("T")
    if re.search(r"[0-9][+-][0-9:]+$", clock):
        raise ValueError("its text has an offset: write the time in UTC")
    days, of_day = parse_date(day), parse_clock(clock)
    if not 0 <= of_day <= DAY:  # ISO 8601 has 24:00:00 for the end of a day
        raise ValueError("it is no time of day")
    return days * DAY + of_day
