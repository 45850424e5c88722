"""Drives QuestDB's Python client. ../README.md describes the arguments and commands."""

import sys

import sheet
from frames import ArrowWriter, PandasWriter
from rows import RowWriter


def main():
    way, _workload, path = sys.argv[1:]
    writer = {"arrow": ArrowWriter, "pandas": PandasWriter, "names": RowWriter}[way](sheet.load(path))
    print("ok", flush=True)
    for line in sys.stdin:
        match line.rstrip("\n").split(" ", 2):
            case ["open", frame_rows, conf]:
                writer.open(int(frame_rows), conf)
            case ["write", rows]:
                writer.write(int(rows))
            case ["drain"]:
                writer.drain()
            case ["close"]:
                writer.close()
            case _:
                raise ValueError(f"unknown command {line!r}")
        print("ok", flush=True)


if __name__ == "__main__":
    main()
