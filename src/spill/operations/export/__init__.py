"""`spill export`: the records in flight as one Parquet file. Only `operation` can be imported without PyArrow."""

__all__: list[str] = []
