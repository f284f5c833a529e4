"""Timestamps and instants in three forms: nanoseconds since the epoch, Python values and text."""

from datetime import UTC, datetime, timedelta

from .types import Type

EPOCH = datetime(1970, 1, 1)
# The calendar repeats after so many seconds, which are 400 years.
CYCLE = 146_097 * 86_400
INSTANT_SECONDS = range(-31_557_014_167_219_200, 31_556_889_864_403_200)


def timestamp_text(type_, nanos):
    seconds, fraction = divmod(nanos, 10**9)
    digits = f"{fraction:09}"
    while digits.endswith("000"):
        digits = digits[:-3]
    cycles, seconds = divmod(seconds, CYCLE)
    moment = EPOCH + timedelta(seconds=seconds)
    year = moment.year + 400 * cycles
    text = format(year, "04" if 0 <= year <= 9999 else "+05") + moment.isoformat()[4:]
    return text + ("." + digits if digits else "") + ("Z" if type_.name != "timestamp" else "")


def timestamp_value(type_, nanos):
    """Return a datetime, or text where the precision is finer than a datetime can hold."""
    if type_.numbers[0] > 6:
        return timestamp_text(type_, nanos)
    value = EPOCH + timedelta(microseconds=nanos // 1000)
    return value.replace(tzinfo=UTC) if type_.name == "timestamp_ltz" else value


def instant_value(seconds, nanos):
    """Return a datetime, or text where a datetime cannot hold the instant."""
    if not (0 <= nanos < 10**9 and seconds in INSTANT_SECONDS):
        raise ValueError(f"there is no instant of {seconds} seconds and {nanos} nanoseconds")
    if nanos % 1000 or not timestamp_nanos(datetime.min) <= seconds * 10**9 <= timestamp_nanos(datetime.max):
        return timestamp_text(Type("instant"), seconds * 10**9 + nanos)
    return EPOCH.replace(tzinfo=UTC) + timedelta(seconds=seconds, microseconds=nanos // 1000)


def timestamp_nanos(value):
    if isinstance(value, str):
        seconds, _, digits = value.removesuffix("Z").partition(".")
        cycles, year = divmod(int(seconds[:-15]) - 2000, 400)
        moment = datetime.fromisoformat(f"{2000 + year}{seconds[-15:]}")
        return timestamp_nanos(moment) + cycles * CYCLE * 10**9 + int(digits.ljust(9, "0"))
    epoch = EPOCH.replace(tzinfo=UTC) if value.tzinfo else EPOCH
    return (value - epoch) // timedelta(microseconds=1) * 1000
