//! Drives QuestDB's Rust client. ../README.md describes the arguments and commands.

mod any;
mod columns;
mod names;
mod sheet;

use std::time::Duration;

use questdb::ingress::{AckLevel, Buffer, Sender};
use questdb::{BorrowedSender, QuestDb};

use sheet::Sheet;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// How long a drain may go without an ack.
const ACK_TIMEOUT: Duration = Duration::from_secs(30);

enum Command {
    Open { frame_rows: usize, conf: String },
    Write { rows: usize },
    Drain,
    Close,
}

/// Reports that the last step is done and reads the next. The end of the input is a close.
fn next_command() -> Result<Command> {
    println!("ok");
    let mut line = String::new();
    std::io::stdin().read_line(&mut line)?;
    Ok(match line.trim_end().splitn(3, ' ').collect::<Vec<_>>()[..] {
        ["open", frame_rows, conf] => Command::Open { frame_rows: frame_rows.parse()?, conf: conf.to_owned() },
        ["write", rows] => Command::Write { rows: rows.parse()? },
        ["drain"] => Command::Drain,
        ["close"] | [""] => Command::Close,
        _ => return Err(format!("unknown command {line:?}").into()),
    })
}

fn require_acked(published: Option<u64>, acked: Option<u64>) -> Result<()> {
    if acked != published {
        return Err(format!("frame {published:?} is published, but only {acked:?} is acknowledged").into());
    }
    Ok(())
}

/// Obeys commands for an open sender, until it is to be closed.
fn obey<S>(
    mut sender: S,
    mut write: impl FnMut(&mut S, usize) -> Result<()>,
    drain: impl Fn(&mut S) -> Result<()>,
) -> Result<()> {
    loop {
        match next_command()? {
            Command::Write { rows } => write(&mut sender, rows)?,
            Command::Drain => drain(&mut sender)?,
            Command::Close => return Ok(()),
            Command::Open { .. } => return Err("already open".into()),
        }
    }
}

/// Writes by name, with `put` adding each row to a buffer.
fn serve_rows<R>(rows: Vec<R>, put: impl Fn(&mut Buffer, &R) -> questdb::Result<()>) -> Result<()> {
    while let Command::Open { frame_rows, conf } = next_command()? {
        let sender = Sender::from_conf(conf)?;
        let mut buffer = sender.new_buffer();
        let write = |sender: &mut Sender, count| {
            for frame in rows.chunks(frame_rows).cycle().take(count / frame_rows) {
                for row in frame {
                    put(&mut buffer, row)?;
                }
                sender.flush(&mut buffer)?;
            }
            Ok(())
        };
        obey(sender, write, |sender| {
            sender.wait(AckLevel::Ok, ACK_TIMEOUT)?;
            require_acked(sender.published_fsn()?, sender.acked_fsn()?)
        })?;
    }
    Ok(())
}

/// Writes from columns. Only a pool's sender takes those.
fn serve_columns(sheet: &Sheet) -> Result<()> {
    while let Command::Open { frame_rows, conf } = next_command()? {
        let frames: Vec<_> = sheet.rows.chunks(frame_rows).map(|rows| columns::blocks(sheet, rows)).collect();
        let pool = QuestDb::connect(&conf)?;
        let write = |sender: &mut BorrowedSender, count| {
            for block in frames.iter().cycle().take(count / frame_rows).flatten() {
                sender.flush(&mut block.chunk()?)?;
            }
            Ok(())
        };
        obey(pool.borrow_sender()?, write, |sender| {
            sender.wait(AckLevel::Ok, ACK_TIMEOUT)?;
            require_acked(sender.published_fsn()?, sender.acked_fsn()?)
        })?;
    }
    Ok(())
}

fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().collect();
    let [_, way, workload, path] = &args[..] else {
        return Err("usage: harness names|columns WORKLOAD FILE".into());
    };
    let sheet = Sheet::load(path)?;
    match (way.as_str(), workload.as_str()) {
        ("columns", _) => serve_columns(&sheet),
        ("names", "narrow" | "churn") => names::narrow(&sheet),
        ("names", "wide") => names::wide(&sheet),
        ("names", "logs") => names::logs(&sheet),
        ("names", "sparse") => names::sparse(&sheet),
        ("names", "mixed") => names::mixed(&sheet),
        ("names", "typed") => names::typed(&sheet),
        ("names", "any") => any::serve(&sheet),
        _ => Err(format!("cannot write {workload} from {way}").into()),
    }
}
