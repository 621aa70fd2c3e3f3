"""Reader for Parquet files, the format of data sets on the Hugging Face Hub."""

from typing import Any

from samplerlab.analysis.prompts import limits
from samplerlab.analysis.prompts.mapping.columns import ColumnMatcher
from samplerlab.analysis.prompts.readers.records import read_items
from samplerlab.analysis.prompts.table import ParsedTable

_MAX_VALUES = limits.MAX_CELLS  # each becomes a Python object, with no sharing


def read_parquet(data: bytes, columns: ColumnMatcher) -> ParsedTable:
    import pyarrow as pa

    try:
        records = _read_records(data)
    except (pa.ArrowException, OSError, OverflowError) as error:
        raise ValueError(f"cannot be read as a Parquet file ({str(error)[:200]})") from None
    return read_items(((f"row {number}", record) for number, record in enumerate(records, 1)), columns)


def _read_records(data: bytes) -> list[dict[str, Any]]:
    """Decode `data`.

    Limits are checked first on the metadata, then on the strings while they are dictionary-encoded.
    """
    import pyarrow as pa
    import pyarrow.parquet as pq

    metadata = pq.read_metadata(pa.BufferReader(data))
    limits.check_rows(metadata.num_rows)
    limits.check_columns(metadata.num_columns)
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    chunks = [group.column(index) for group in groups for index in range(metadata.num_columns)]
    limits.check_count(sum(chunk.num_values for chunk in chunks), _MAX_VALUES, "values")
    limits.check_bytes(sum(chunk.total_uncompressed_size for chunk in chunks))
    leaves = [metadata.schema.column(index) for index in range(metadata.num_columns)]
    limits.check_bytes(sum(max(leaf.length, 0) for leaf in leaves) * metadata.num_rows)
    file = pq.ParquetFile(pa.BufferReader(data), read_dictionary=[leaf.path for leaf in leaves])
    records, byte_count = [], 0
    for index in range(len(groups)):
        table = file.read_row_group(index, use_threads=False)
        byte_count += sum(_count_string_bytes(array, 1) for column in table.columns for array in column.chunks)
        limits.check_count(byte_count, limits.MAX_TOTAL_CHARACTERS, "bytes of text once it is decoded")
        records += table.to_pylist()
    return records


def _count_string_bytes(array: Any, depth: int) -> int:
    import pyarrow as pa
    import pyarrow.compute as pc

    limits.check_depth(depth)
    if pa.types.is_dictionary(array.type):
        return pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0
    if pa.types.is_struct(array.type):
        return sum(_count_string_bytes(child, depth + 1) for child in array.flatten())
    return _count_string_bytes(array.values, depth + 1) if pa.types.is_nested(array.type) else array.nbytes
