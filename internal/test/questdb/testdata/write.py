"""Writes numbered rows with QuestDB's Python client, to the address and the table in its arguments.

Each line of its input gives the ids of one request: the first, and the one after the last.
It answers each with "ok" if the request got a 204, and "failed" if not.
"""

import sys

import questdb

addr, table, token = sys.argv[1:]
FIRST_MICROS = 1_700_000_000_000_000

with questdb.Sender.from_conf(f"http::addr={addr};token={token};auto_flush=off;retry_timeout=0;") as sender:
    for request in sys.stdin:
        buffer = sender.new_buffer()
        for row in range(*map(int, request.split())):
            buffer.row(
                table,
                symbols={"host": f"host {row % 7}"},
                columns={"id": row, "load": row / 8, "note": f'a "b", c={row}'},
                at=questdb.TimestampMicros(FIRST_MICROS + row),
            )
        try:
            sender.flush(buffer)
            print("ok", flush=True)
        except questdb.QuestDBError:
            print("failed", flush=True)
