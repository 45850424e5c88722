//! Writes rows of any columns by name. It parses as it goes, so it is not for timing.

use questdb::ingress::{Buffer, TimestampMicros, TimestampNanos};

use crate::sheet::{self, Column, NULL, Sheet, parse};
use crate::{Result, serve_rows};

pub fn serve(sheet: &Sheet) -> Result<()> {
    serve_rows(sheet.rows.iter().collect(), |buffer, row| {
        buffer.table(row.table)?;
        for (column, cell) in sheet.columns.iter().zip(&row.cells) {
            if *cell != NULL {
                put(buffer, column, cell)?;
            }
        }
        buffer.at(TimestampMicros::new(row.micros))
    })
}

fn put<'a>(buffer: &'a mut Buffer, column: &Column, cell: &str) -> questdb::Result<&'a mut Buffer> {
    let name = column.name;
    match column.kind {
        "SYMBOL" => buffer.symbol(name, sheet::text(cell)),
        "VARCHAR" => buffer.column_str(name, sheet::text(cell)),
        "BINARY" => buffer.column_binary(name, &sheet::bytes(cell)),
        "BOOLEAN" => buffer.column_bool(name, parse(cell)),
        "BYTE" => buffer.column_i8(name, parse(cell)),
        "SHORT" => buffer.column_i16(name, parse(cell)),
        "INT" => buffer.column_i32(name, parse(cell)),
        "LONG" => buffer.column_i64(name, parse(cell)),
        "FLOAT" => buffer.column_f32(name, parse(cell)),
        "DOUBLE" => buffer.column_f64(name, parse(cell)),
        "CHAR" => buffer.column_char(name, parse(cell)),
        "DATE" => buffer.column_date(name, parse(cell)),
        "TIMESTAMP" => buffer.column_ts(name, TimestampMicros::new(parse(cell))),
        "TIMESTAMP_NANOS" => buffer.column_ts(name, TimestampNanos::new(parse(cell))),
        "IPv4" => buffer.column_ipv4(name, parse(cell)),
        "GEOHASH" => buffer.column_geohash(name, parse(cell), column.param),
        "LONG256" => buffer.column_long256(name, &sheet::long256(cell)),
        "DECIMAL64" => buffer.column_dec64(name, cell),
        "DECIMAL128" => buffer.column_dec128(name, cell),
        "DECIMAL256" => buffer.column_dec(name, cell),
        "UUID" => {
            let id = sheet::uuid(cell);
            buffer.column_uuid(name, id as u64, (id >> 64) as u64)
        }
        "DOUBLE_ARRAY" => {
            let (shape, elements) = sheet::array::<f64>(cell);
            match shape[..] {
                [_] => buffer.column_arr(name, &elements),
                [_, width] => {
                    let matrix: Vec<_> = elements.chunks(width as usize).map(<[f64]>::to_vec).collect();
                    buffer.column_arr(name, &matrix)
                }
                _ => panic!("an array of shape {shape:?}"),
            }
        }
        "LONG_ARRAY" => buffer.column_arr(name, &sheet::array::<i64>(cell).1),
        kind => panic!("a column of type {kind}"),
    }
}
