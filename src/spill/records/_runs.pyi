from typing_extensions import Buffer

from spill.records._plan import Plan

def codes_by_column(plan: Plan, data: Buffer) -> list[int | None]: ...
