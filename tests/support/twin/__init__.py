"""A plain Python twin of the hot paths, written from the format descriptions alone. It never imports `spill`.

Wherever a function takes a type, it takes either its text or the result of `parse`.
"""

from .elements import (
    decode_element,
    internal_watermark,
    latency_marker,
    record,
    record_attributes,
    split,
    watermark,
    watermark_status,
)
from .keys import group_of_record, hash_code, kafka_partition, key_group, key_hash, owner
from .lines import json_lines, json_value
from .murmur import murmur32, murmur128
from .readable import readable_text
from .routing import Gate, readers, route
from .segments import parse_segments, write_segments
from .types import Type, parse
from .values import decode, encode

__all__ = [
    "Gate",
    "Type",
    "decode",
    "decode_element",
    "encode",
    "group_of_record",
    "hash_code",
    "internal_watermark",
    "json_lines",
    "json_value",
    "kafka_partition",
    "key_group",
    "key_hash",
    "latency_marker",
    "murmur32",
    "murmur128",
    "owner",
    "parse",
    "parse_segments",
    "readable_text",
    "readers",
    "record",
    "record_attributes",
    "route",
    "split",
    "watermark",
    "watermark_status",
    "write_segments",
]
