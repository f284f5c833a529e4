"""What `spill cat` prints."""

import base64
import json
import math
import struct
from contextlib import suppress
from datetime import timedelta
from decimal import ROUND_HALF_EVEN, ROUND_UP, Context

from . import counts, java
from .elements import decode_element, split
from .times import timestamp_nanos, timestamp_text
from .types import parse
from .values import pairs

ROW_KINDS = ("insert", "update_before", "update_after", "delete")


def json_lines(type_, data, gate=0, channel=0, *, raw=False, all=False):
    """Return the lines for one channel's bytes, without line ends. Lone surrogates stay in them unescaped."""
    lines = []
    for element in split(data):
        line = {"gate": gate, "channel": channel, **decode_element(type_, element)}
        if line["kind"] == "record":
            line["value"] = json_value(type_, line["value"])
            if row_kind := line.pop("row_kind"):
                line["row_kind"] = ROW_KINDS[row_kind]
            if not all:
                del line["kind"]
        elif not all:
            continue
        if raw:
            line["element"] = element[4:].hex()
        lines.append(json.dumps(line, ensure_ascii=False))
    return lines


def json_value(type_, value):
    type_ = parse(type_)
    children = type_.children
    if value is None:
        return None
    if type_.name in counts.NAMES:
        return counts.text_of(type_, counts.count_of(type_, value))
    if type_.name in java.NULLS:
        return java.text_of(type_.name, value)
    match type_.name:
        case "float" | "double" if not math.isfinite(value):
            return json.dumps(value)  # NaN, Infinity or -Infinity
        case "float":
            return _shortest_float32(value)
        case "bytes" | "rest" | "any" | "raw":
            return base64.b64encode(value).decode()
        case "decimal":
            return f"{value:.{type_.numbers[1]}f}"
        case "date":
            return value.isoformat()
        case "time":
            return value.isoformat("milliseconds" if value.microsecond else "seconds")
        case "timestamp" | "timestamp_ltz" | "instant":
            return timestamp_text(type_, timestamp_nanos(value))
        case "tuple" | "row" | "sql":
            return [json_value(child, field) for child, field in zip(children, value, strict=True)]
        case "interval_millis":
            return value // timedelta(milliseconds=1)
        case "either":
            return {side: json_value(children[side == "right"], inner) for side, inner in value.items()}
        case "pojo" if "@class" in value:
            fields = {name: field for name, field in value.items() if name != "@class"}
            return {"@class": value["@class"], **json_value(type_.of_class(value["@class"]), fields)}
        case "pojo":
            return {name: json_value(child, value[name]) for name, child in zip(type_.names, children, strict=True)}
        case "list" | "nullable_list" | "array" | "java_set" | "nullable_set":
            return [json_value(children[0], item) for item in value]
        case "map" | "nullable_map" | "multiset":
            return [[json_value(children[0], key), json_value(children[1], item)] for key, item in pairs(value)]
    return value


def _shortest_float32(value):
    bits = struct.pack(">f", value)
    for digits in range(1, 10):
        # Above a power of two the gap is twice as wide, so rounding up may read back where the nearest does not.
        for rounding in (ROUND_HALF_EVEN, ROUND_UP):
            candidate = float(Context(digits, rounding).create_decimal_from_float(value))
            with suppress(OverflowError):
                if struct.pack(">f", candidate) == bits:
                    return candidate
    raise AssertionError(f"nine digits do not hold {value!r}")
