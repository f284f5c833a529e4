"""SQL timestamps in three forms: nanoseconds since the epoch, Python values and text."""

from datetime import UTC, datetime, timedelta

EPOCH = datetime(1970, 1, 1)


def timestamp_text(type_, nanos):
    seconds, fraction = divmod(nanos, 10**9)
    digits = f"{fraction:09}"
    while digits.endswith("000"):
        digits = digits[:-3]
    text = (EPOCH + timedelta(seconds=seconds)).isoformat()
    return text + ("." + digits if digits else "") + ("Z" if type_.name == "timestamp_ltz" else "")


def timestamp_value(type_, nanos):
    """Return a datetime, or text where the precision is finer than a datetime can hold."""
    if type_.numbers[0] > 6:
        return timestamp_text(type_, nanos)
    value = EPOCH + timedelta(microseconds=nanos // 1000)
    return value.replace(tzinfo=UTC) if type_.name == "timestamp_ltz" else value


def timestamp_nanos(value):
    if isinstance(value, str):
        seconds, _, digits = value.removesuffix("Z").partition(".")
        return timestamp_nanos(datetime.fromisoformat(seconds)) + int(digits.ljust(9, "0"))
    epoch = EPOCH.replace(tzinfo=UTC) if value.tzinfo else EPOCH
    return (value - epoch) // timedelta(microseconds=1) * 1000
