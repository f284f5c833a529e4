"""JSON as the recovery tools store it: without spaces, and with NumPy's integers as plain ones."""

import json
from numbers import Integral
from typing import Any


class _Encoder(json.JSONEncoder):
    def default(self, value: object) -> Any:
        return int(value) if isinstance(value, Integral) else super().default(value)


compact_json = _Encoder(separators=(",", ":")).encode
