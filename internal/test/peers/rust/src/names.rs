//! Writes each workload by name, from structs like those of the Go workloads.
//! Names that are constant are validated once, before the first row.

use std::array::from_fn;

use questdb::ingress::{ColumnName, DecimalView, TableName, TimestampMicros};

use crate::sheet::{self, NULL, Row, Sheet, Symbols, parse};
use crate::{Result, serve_rows};

fn constant_names<const N: usize>(sheet: &Sheet) -> (TableName<'static>, [ColumnName<'static>; N]) {
    let table = TableName::new(sheet.rows[0].table).unwrap();
    (table, from_fn(|i| ColumnName::new(sheet.columns[i].name).unwrap()))
}

fn structs<T>(sheet: &Sheet, convert: impl Fn(&Row, &mut Symbols) -> T) -> Vec<T> {
    let mut symbols = Symbols::default();
    sheet.rows.iter().map(|row| convert(row, &mut symbols)).collect()
}

struct Narrow {
    symbol: &'static str,
    side: &'static str,
    price: f64,
    amount: f64,
    micros: i64,
}

fn narrow_row(row: &Row, symbols: &mut Symbols) -> Narrow {
    Narrow {
        symbol: symbols.get(row.cells[0]),
        side: symbols.get(row.cells[1]),
        price: parse(row.cells[2]),
        amount: parse(row.cells[3]),
        micros: row.micros,
    }
}

pub fn narrow(sheet: &Sheet) -> Result<()> {
    let (table, [symbol, side, price, amount]) = constant_names(sheet);
    serve_rows(structs(sheet, narrow_row), |buffer, r| {
        buffer.table(table)?.symbol(symbol, r.symbol)?.symbol(side, r.side)?;
        buffer.column_f64(price, r.price)?.column_f64(amount, r.amount)?;
        buffer.at(TimestampMicros::new(r.micros))
    })
}

pub fn mixed(sheet: &Sheet) -> Result<()> {
    struct Mixed {
        values: Narrow,
        table: Box<str>,
        names: [Box<str>; 4],
    }
    let rows = structs(sheet, |row, symbols| Mixed {
        values: narrow_row(row, symbols),
        table: row.table.into(),
        names: from_fn(|i| sheet.columns[i].name.into()),
    });
    serve_rows(rows, |buffer, Mixed { values: r, table, names }| {
        buffer.table(&**table)?.symbol(&*names[0], r.symbol)?.symbol(&*names[1], r.side)?;
        buffer.column_f64(&*names[2], r.price)?.column_f64(&*names[3], r.amount)?;
        buffer.at(TimestampMicros::new(r.micros))
    })
}

pub fn wide(sheet: &Sheet) -> Result<()> {
    struct Wide {
        tags: [&'static str; 10],
        usage: [i64; 10],
        micros: i64,
    }
    let (table, names) = constant_names::<20>(sheet);
    let rows = structs(sheet, |row, symbols| Wide {
        tags: from_fn(|i| symbols.get(row.cells[i])),
        usage: from_fn(|i| parse(row.cells[10 + i])),
        micros: row.micros,
    });
    serve_rows(rows, |buffer, r| {
        buffer.table(table)?;
        for (name, tag) in names[..10].iter().zip(&r.tags) {
            buffer.symbol(*name, *tag)?;
        }
        for (name, usage) in names[10..].iter().zip(&r.usage) {
            buffer.column_i64(*name, *usage)?;
        }
        buffer.at(TimestampMicros::new(r.micros))
    })
}

pub fn logs(sheet: &Sheet) -> Result<()> {
    struct Log {
        service: &'static str,
        level: &'static str,
        message: Box<str>,
        latency: i64,
        micros: i64,
    }
    let (table, [service, level, message, latency]) = constant_names(sheet);
    let rows = structs(sheet, |row, symbols| Log {
        service: symbols.get(row.cells[0]),
        level: symbols.get(row.cells[1]),
        message: sheet::text(row.cells[2]).as_str().into(),
        latency: parse(row.cells[3]),
        micros: row.micros,
    });
    serve_rows(rows, |buffer, r| {
        buffer.table(table)?.symbol(service, r.service)?.symbol(level, r.level)?;
        buffer.column_str(message, &r.message)?.column_i64(latency, r.latency)?;
        buffer.at(TimestampMicros::new(r.micros))
    })
}

pub fn sparse(sheet: &Sheet) -> Result<()> {
    struct Sparse {
        symbol: &'static str,
        side: &'static str,
        values: [f64; 12],
        /// Bit i is set if the row has values[i].
        present: u16,
        micros: i64,
    }
    let (table, [symbol, side, names @ ..]) = constant_names::<14>(sheet);
    let rows = structs(sheet, |row, symbols| Sparse {
        symbol: symbols.get(row.cells[0]),
        side: symbols.get(row.cells[1]),
        values: from_fn(|i| row.cells[2 + i].parse().unwrap_or_default()),
        present: (0..12).filter(|i| row.cells[2 + i] != NULL).map(|i| 1 << i).sum(),
        micros: row.micros,
    });
    serve_rows(rows, |buffer, r| {
        buffer.table(table)?.symbol(symbol, r.symbol)?.symbol(side, r.side)?;
        let mut left = r.present;
        while left != 0 {
            let i = left.trailing_zeros() as usize;
            buffer.column_f64(names[i], r.values[i])?;
            left &= left - 1;
        }
        buffer.at(TimestampMicros::new(r.micros))
    })
}

pub fn typed(sheet: &Sheet) -> Result<()> {
    struct Typed {
        symbol: &'static str,
        id: u128,
        cents: i64,
        fee: Option<f64>,
        note: Box<str>,
        micros: i64,
    }
    let (table, [symbol, id, price, fee, note]) = constant_names(sheet);
    let rows = structs(sheet, |row, symbols| Typed {
        symbol: symbols.get(row.cells[0]),
        id: sheet::uuid(row.cells[1]),
        cents: parse(&row.cells[2].replace('.', "")),
        fee: row.cells[3].parse().ok(),
        note: sheet::text(row.cells[4]).as_str().into(),
        micros: row.micros,
    });
    serve_rows(rows, |buffer, r| {
        buffer.table(table)?.symbol(symbol, r.symbol)?.column_uuid(id, r.id as u64, (r.id >> 64) as u64)?;
        buffer.column_dec64(price, DecimalView::try_new_scaled(2, &r.cents.to_be_bytes()[..])?)?;
        buffer.column_f64_opt(fee, r.fee)?.column_str(note, &r.note)?;
        buffer.at(TimestampMicros::new(r.micros))
    })
}
