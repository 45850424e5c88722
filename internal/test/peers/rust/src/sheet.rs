//! Reads the file of rows. A malformed cell panics.

use std::collections::HashSet;
use std::fmt::Debug;
use std::str::FromStr;

use crate::Result;

pub const NULL: &str = r"\N";

pub struct Column {
    pub name: &'static str,
    pub kind: &'static str,
    /// A decimal's scale, a geohash's bits or an array's rank.
    pub param: u8,
}

pub struct Row {
    pub table: &'static str,
    pub micros: i64,
    pub cells: Vec<&'static str>,
}

pub struct Sheet {
    pub columns: Vec<Column>,
    pub rows: Vec<Row>,
}

impl Sheet {
    /// The file's text is kept until the process ends.
    pub fn load(path: &str) -> Result<Sheet> {
        let mut lines = std::fs::read_to_string(path)?.leak().lines();
        let header = lines.next().ok_or("the file is empty")?;
        let columns = header.split('\t').map(|cell| {
            let parts: Vec<_> = cell.split(':').collect();
            Column { name: parts[0], kind: parts[1], param: parse(parts[2]) }
        });
        let rows = lines.map(|line| {
            let cells: Vec<_> = line.split('\t').collect();
            Row { table: cells[0], micros: parse(cells[1]), cells: cells[2..].to_vec() }
        });
        Ok(Sheet { columns: columns.collect(), rows: rows.collect() })
    }
}

/// Gives equal symbols one allocation, as they have in the Go workloads.
#[derive(Default)]
pub struct Symbols(HashSet<&'static str>);

impl Symbols {
    pub fn get(&mut self, cell: &str) -> &'static str {
        let value = text(cell);
        if let Some(known) = self.0.get(value.as_str()) {
            return known;
        }
        let value = value.leak();
        self.0.insert(value);
        value
    }
}

pub fn parse<T: FromStr<Err: Debug>>(cell: &str) -> T {
    cell.parse().unwrap()
}

pub fn bytes(cell: &str) -> Vec<u8> {
    let mut parts = cell.split('%');
    let mut out = parts.next().unwrap().as_bytes().to_vec();
    for part in parts {
        out.push(u8::from_str_radix(&part[..2], 16).unwrap());
        out.extend(part[2..].bytes());
    }
    out
}

pub fn text(cell: &str) -> String {
    String::from_utf8(bytes(cell)).unwrap()
}

pub fn uuid(cell: &str) -> u128 {
    u128::from_str_radix(&cell.replace('-', ""), 16).unwrap()
}

/// Returns the little-endian bytes of a hexadecimal number.
pub fn long256(cell: &str) -> [u8; 32] {
    little_endian(cell.trim_start_matches("0x"), 16)
}

/// Returns a decimal's digits as a little-endian number in two's complement.
pub fn unscaled(cell: &str) -> [u8; 32] {
    little_endian(&cell.replace('.', ""), 10)
}

fn little_endian(number: &str, radix: u32) -> [u8; 32] {
    let sign = if number.starts_with('-') { -1 } else { 1 };
    let mut out = [0; 32];
    for digit in number.trim_start_matches('-').chars() {
        let mut carry = sign * digit.to_digit(radix).unwrap() as i32;
        for byte in &mut out {
            carry += *byte as i32 * radix as i32;
            *byte = carry as u8;
            carry >>= 8;
        }
    }
    out
}

/// Returns an array's shape and its elements.
pub fn array<T: FromStr<Err: Debug>>(cell: &str) -> (Vec<u32>, Vec<T>) {
    let (shape, elements) = cell.split_once(':').unwrap();
    (shape.split('x').map(parse).collect(), elements.split_terminator(',').map(parse).collect())
}
