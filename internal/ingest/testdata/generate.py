"""Writes the Parquet files of this folder with pyarrow, so that the tests read bytes of another writer."""
import datetime as dt
import uuid
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq

at = dt.datetime(2024, 4, 25, 13, 5, 9, 123456)
columns = {
    "ts": (pa.timestamp("us", "UTC"), [at, at]),
    "flag": (pa.bool_(), [True, None]),
    "i8": (pa.int8(), [-8, None]),
    "i64": (pa.int64(), [9007199254740993, None]),
    "u32": (pa.uint32(), [2**32 - 1, None]),
    "u64": (pa.uint64(), [2**64 - 1, None]),
    "f16": (pa.float16(), [1.5, None]),
    "f32": (pa.float32(), [1.234, None]),
    "f64": (pa.float64(), [0.1 + 0.2, 2.0]),
    "price": (pa.decimal128(10, 3), [Decimal("1.234"), Decimal("-0.050")]),
    "wide": (pa.decimal128(38, 2), [Decimal("-123456789012345678901234.50"), None]),
    "code": (pa.string(), ["007", ""]),
    "side": (pa.dictionary(pa.int32(), pa.string()), ["buy", "buy"]),
    "blob": (pa.binary(), [b"\x00\xff", None]),
    "id": (pa.uuid(), [uuid.UUID(int=1).bytes, None]),
    "day": (pa.date32(), [dt.date(1950, 1, 2), None]),
    "clock": (pa.time32("ms"), [dt.time(1, 2, 3, 4000), None]),
    "nanos": (pa.timestamp("ns"), [1714050309123456789, None]),
    "levels": (pa.list_(pa.list_(pa.float64())), [[[1, 2], [3, 4.5]], None]),
    "tags": (pa.list_(pa.string()), [["a", None, 'b"'], []]),
    "place": (pa.struct([("lat", pa.float64()), ("name", pa.string())]), [{"lat": 52.5, "name": "x"}, None]),
    "attrs": (pa.map_(pa.string(), pa.string()), [[("k", "v"), ("l", "w")], None]),
}
table = pa.table({name: pa.array(values, typ) for name, (typ, values) in columns.items()})
pq.write_table(table, "types.parquet", store_schema=False, write_statistics=False)

n = 3000
table = pa.table({"time": pa.array(range(1714050309000, 1714050309000 + n), pa.timestamp("ms", "UTC")), "n": [i % 7 for i in range(n)]})
pq.write_table(table, "groups.parquet", row_group_size=1100, compression="zstd", data_page_version="2.0", use_dictionary=False)
pq.write_table(table.slice(0, 2), "int96.parquet", use_deprecated_int96_timestamps=True, compression="gzip")
