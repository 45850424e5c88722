"""Writes row by row, which is the client's only way through sf_dir. It is not for timing."""

import questdb

ACK_TIMEOUT_MILLIS = 30_000


def client_value(column, value):
    if value is None:
        return None
    match column.type:
        case "CHAR":
            return questdb.Char(chr(value))
        case "DATE":
            return questdb.DateMillis(value)
        case "TIMESTAMP":
            return questdb.TimestampMicros(value)
        case "TIMESTAMP_NANOS":
            return questdb.TimestampNanos(value)
        case "LONG256":
            return questdb.Long256(value)
        case "GEOHASH":
            return questdb.Geohash(value, column.param)
    return value


class RowWriter:
    def __init__(self, sheet):
        self.sheet = sheet

    def open(self, frame_rows, conf):
        self.frame_rows = frame_rows
        self.sender = questdb.Sender.from_conf(conf)
        self.sender.establish()

    def write(self, rows):
        tables, micros, columns = self.sheet
        for n in range(rows):
            i = n % len(tables)
            self.sender.row(
                tables[i],
                symbols={c.name: c.values[i] for c in columns if c.type == "SYMBOL"},
                columns={c.name: client_value(c, c.values[i]) for c in columns if c.type != "SYMBOL"},
                at=questdb.TimestampMicros(micros[i]),
            )
            if (n + 1) % self.frame_rows == 0:
                self.sender.flush()

    def drain(self):
        last = self.sender.published_fsn()
        if last is not None and not self.sender.await_acked_fsn(last, ACK_TIMEOUT_MILLIS):
            raise TimeoutError(f"frame {last} is not acknowledged")

    def close(self):
        self.sender.close(flush=False)
