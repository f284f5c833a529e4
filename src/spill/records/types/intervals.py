"""SQL's intervals. Both print as the count that Flink stores."""

import re
from typing import Any, Self

from spill.records.types.base import sql_column
from spill.records.types.counts import Duration64
from spill.records.types.java import Integer


@sql_column
class MonthInterval(Integer):
    name = "interval_months"
    width = 4


@sql_column
class DayTimeInterval(Duration64):
    name = "interval_millis"

    @classmethod
    def with_parameters(cls, numbers: tuple[int, ...]) -> Self:
        if numbers:
            raise ValueError(f"{cls.name} does not take those parameters")
        return cls(parameters=(3,))

    def printed(self, stored: int) -> int:
        return stored

    def stored(self, value: Any) -> int:
        return int(value) if re.fullmatch(r"-?[0-9]{1,19}", str(value)) else super().stored(value)

    def __str__(self) -> str:
        return self.name
