//! Turns rows into columns beforehand, and lends those to the client's chunks.

use std::collections::HashMap;
use std::net::Ipv4Addr;

use questdb::ingress::TimestampUnit;
use questdb::ingress::column_sender::{Chunk, Validity};

use crate::sheet::{self, Column, NULL, Row, Sheet, parse};

/// Rows of one table.
pub struct Block {
    table: &'static str,
    micros: Vec<i64>,
    columns: Vec<Values>,
}

struct Values {
    name: &'static str,
    /// A bit for each row that has a value, or none if all do.
    valid: Option<Vec<u8>>,
    data: Data,
}

enum Data {
    Symbol { codes: Vec<i32>, dictionary: Texts },
    Varchar(Texts),
    Binary(Texts),
    Boolean(Vec<u8>),
    Byte(Vec<i8>),
    Short(Vec<i16>),
    Int(Vec<i32>),
    Long(Vec<i64>),
    Float(Vec<f32>),
    Double(Vec<f64>),
    Date(Vec<i64>),
    Timestamp(Vec<i64>, TimestampUnit),
    Ipv4(Vec<u32>),
    Uuid(Vec<[u8; 16]>),
    Long256(Vec<[u8; 32]>),
    Decimal64(Vec<i64>, u8),
    Decimal128(Vec<i128>, u8),
    Decimal256(Vec<[u8; 32]>, u8),
    Array { elements: Vec<f64>, shape: Vec<u32> },
}

struct Texts {
    offsets: Vec<i32>,
    bytes: Vec<u8>,
}

/// Returns a block for each run of rows that have the same table.
pub fn blocks(sheet: &Sheet, rows: &[Row]) -> Vec<Block> {
    let block = |rows: &[Row]| {
        let columns = sheet.columns.iter().enumerate().map(|(i, column)| {
            let cells: Vec<_> = rows.iter().map(|row| row.cells[i]).collect();
            let valid = cells.contains(&NULL).then(|| bitmap(&cells, |cell| cell != NULL));
            Values { name: column.name, valid, data: data(column, &cells) }
        });
        Block { table: rows[0].table, micros: rows.iter().map(|row| row.micros).collect(), columns: columns.collect() }
    };
    rows.chunk_by(|a, b| a.table == b.table).map(block).collect()
}

fn data(column: &Column, cells: &[&str]) -> Data {
    match column.kind {
        "SYMBOL" => symbols(cells),
        "VARCHAR" => Data::Varchar(texts(cells)),
        "BINARY" => Data::Binary(texts(cells)),
        "BOOLEAN" => Data::Boolean(bitmap(cells, |cell| cell == "true")),
        "BYTE" => Data::Byte(each(cells, parse)),
        "SHORT" => Data::Short(each(cells, parse)),
        "INT" => Data::Int(each(cells, parse)),
        "LONG" => Data::Long(each(cells, parse)),
        "FLOAT" => Data::Float(each(cells, parse)),
        "DOUBLE" => Data::Double(each(cells, parse)),
        "DATE" => Data::Date(each(cells, parse)),
        "TIMESTAMP" => Data::Timestamp(each(cells, parse), TimestampUnit::Micros),
        "TIMESTAMP_NANOS" => Data::Timestamp(each(cells, parse), TimestampUnit::Nanos),
        "IPv4" => Data::Ipv4(each(cells, |cell| parse::<Ipv4Addr>(cell).into())),
        "UUID" => Data::Uuid(each(cells, |cell| sheet::uuid(cell).to_be_bytes())),
        "LONG256" => Data::Long256(each(cells, sheet::long256)),
        "DECIMAL64" => Data::Decimal64(each(cells, |cell| parse(&cell.replace('.', ""))), column.param),
        "DECIMAL128" => Data::Decimal128(each(cells, |cell| parse(&cell.replace('.', ""))), column.param),
        "DECIMAL256" => Data::Decimal256(each(cells, sheet::unscaled), column.param),
        "DOUBLE_ARRAY" => arrays(cells, column.param),
        kind => panic!("a column of type {kind}"),
    }
}

/// Converts the cells, with a zero in the place of each null.
fn each<T: Default>(cells: &[&str], convert: impl Fn(&str) -> T) -> Vec<T> {
    cells.iter().map(|&cell| if cell == NULL { T::default() } else { convert(cell) }).collect()
}

fn bitmap(cells: &[&str], is_set: impl Fn(&str) -> bool) -> Vec<u8> {
    let byte = |cells: &[&str]| cells.iter().rfold(0, |bits, cell| bits << 1 | is_set(cell) as u8);
    cells.chunks(8).map(byte).collect()
}

fn texts(cells: &[&str]) -> Texts {
    let mut out = Texts { offsets: vec![0], bytes: vec![] };
    for value in each(cells, sheet::bytes) {
        out.bytes.extend(value);
        out.offsets.push(out.bytes.len() as i32);
    }
    out
}

/// The dictionary has only this block's symbols, as the client checks all of it for each chunk.
fn symbols(cells: &[&str]) -> Data {
    let mut distinct = vec![];
    let mut known = HashMap::new();
    let codes = cells.iter().map(|&cell| {
        *known.entry(cell).or_insert_with(|| {
            distinct.push(cell);
            distinct.len() as i32 - 1
        })
    });
    Data::Symbol { codes: codes.collect(), dictionary: texts(&distinct) }
}

/// All the arrays of a chunk must have one shape.
fn arrays(cells: &[&str], rank: u8) -> Data {
    let (shape, filler) = match cells.iter().find(|&&cell| cell != NULL) {
        Some(cell) => sheet::array(cell),
        None => (vec![1; rank as usize], vec![0.0]),
    };
    let elements = cells.iter().flat_map(|&cell| if cell == NULL { filler.clone() } else { sheet::array(cell).1 });
    Data::Array { elements: elements.collect(), shape }
}

impl Block {
    pub fn chunk(&self) -> questdb::Result<Chunk<'_>> {
        let mut chunk = Chunk::new(self.table);
        let rows = self.micros.len();
        for Values { name, valid, data } in &self.columns {
            let valid = valid.as_ref().map(|bits| Validity::from_bitmap(bits, rows)).transpose()?;
            let valid = valid.as_ref();
            match data {
                Data::Symbol { codes, dictionary: d } => chunk.symbol_i32(name, codes, &d.offsets, &d.bytes, valid),
                Data::Varchar(t) => chunk.column_str(name, &t.offsets, &t.bytes, valid),
                Data::Binary(t) => chunk.column_binary(name, &t.offsets, &t.bytes, valid),
                Data::Boolean(bits) => chunk.column_bool(name, bits, rows, valid),
                Data::Byte(v) => chunk.column_i8(name, v, valid),
                Data::Short(v) => chunk.column_i16(name, v, valid),
                Data::Int(v) => chunk.column_i32(name, v, valid),
                Data::Long(v) => chunk.column_i64(name, v, valid),
                Data::Float(v) => chunk.column_f32(name, v, valid),
                Data::Double(v) => chunk.column_f64(name, v, valid),
                Data::Date(v) => chunk.column_date(name, v, valid),
                Data::Timestamp(v, unit) => chunk.column_ts(name, v, *unit, valid),
                Data::Ipv4(v) => chunk.column_ipv4(name, v, valid),
                Data::Uuid(v) => chunk.column_uuid(name, v, valid),
                Data::Long256(v) => chunk.column_long256(name, v, valid),
                Data::Decimal64(v, scale) => chunk.column_decimal64(name, v, *scale, valid),
                Data::Decimal128(v, scale) => chunk.column_decimal128(name, v, *scale, valid),
                Data::Decimal256(v, scale) => chunk.column_decimal256(name, v, *scale, valid),
                Data::Array { elements, shape } => chunk.column_f64_array(name, elements, rows, shape, valid),
            }?;
        }
        chunk.at_micros(&self.micros)?;
        Ok(chunk)
    }
}
