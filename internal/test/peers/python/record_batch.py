"""Turns a sheet into an Arrow record batch."""

import pyarrow as pa

from sheet import Column

ARROW_TYPES = {
    "SYMBOL": pa.dictionary(pa.int32(), pa.string()),
    "VARCHAR": pa.string(),
    "BINARY": pa.binary(),
    "BOOLEAN": pa.bool_(),
    "BYTE": pa.int8(),
    "SHORT": pa.int16(),
    "INT": pa.int32(),
    "LONG": pa.int64(),
    "FLOAT": pa.float32(),
    "DOUBLE": pa.float64(),
    "CHAR": pa.uint16(),
    "GEOHASH": pa.int64(),
    "DATE": pa.timestamp("ms"),
    "TIMESTAMP": pa.timestamp("us"),
    "TIMESTAMP_NANOS": pa.timestamp("ns"),
}


def arrow_array(column):
    def converted(convert, arrow_type):
        return pa.array([None if value is None else convert(value) for value in column.values], arrow_type)

    match column.type:
        case "IPv4":
            return converted(int, pa.uint32())
        case "UUID":
            return converted(lambda value: value.bytes, pa.uuid())
        case "LONG256":
            return converted(lambda value: value.to_bytes(32, "little"), pa.binary(32))
        case "DECIMAL64":
            return pa.array(column.values, pa.decimal64(18, column.param))
        case "DECIMAL128":
            return pa.array(column.values, pa.decimal128(38, column.param))
        case "DECIMAL256":
            return pa.array(column.values, pa.decimal256(76, column.param))
        case "DOUBLE_ARRAY":
            arrow_type = pa.float64()
            for _ in range(column.param):
                arrow_type = pa.list_(arrow_type)
            return converted(lambda value: value.tolist(), arrow_type)
    return pa.array(column.values, ARROW_TYPES[column.type])


def arrow_field(column, array):
    """Labels a column whose Arrow type does not imply its type."""
    labels = {}
    if column.type in ("BYTE", "SHORT", "INT", "CHAR", "IPv4", "LONG256"):
        labels["questdb.column_type"] = column.type.lower()
    if column.type == "GEOHASH":
        labels["questdb.geohash_bits"] = str(column.param)
    return pa.field(column.name, array.type, metadata=labels)


def record_batch(sheet):
    columns = [*sheet.columns, Column("timestamp", "TIMESTAMP", 0, sheet.micros)]
    arrays = [arrow_array(column) for column in columns]
    return pa.record_batch(arrays, pa.schema(map(arrow_field, columns, arrays)))
