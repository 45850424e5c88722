"""Reads the file of rows into Python values."""

from decimal import Decimal
from ipaddress import IPv4Address
from typing import NamedTuple
from urllib.parse import unquote, unquote_to_bytes
from uuid import UUID

import numpy as np

NULL = r"\N"


class Column(NamedTuple):
    name: str
    type: str
    param: int  # a decimal's scale, a geohash's bits or an array's rank
    values: list  # with None for a null


class Sheet(NamedTuple):
    tables: list[str]
    micros: list[int]
    columns: list[Column]


def parse_array(cell):
    shape, elements = cell.split(":")
    values = [float(element) for element in elements.split(",") if element]
    return np.array(values, dtype=np.float64).reshape([int(n) for n in shape.split("x")])


# The types that are not listed are whole numbers.
PARSERS = {
    "SYMBOL": unquote,
    "VARCHAR": unquote,
    "BINARY": unquote_to_bytes,
    "BOOLEAN": lambda cell: cell == "true",
    "FLOAT": float,
    "DOUBLE": float,
    "IPv4": IPv4Address,
    "UUID": UUID,
    "LONG256": lambda cell: int(cell, 16),
    "DECIMAL64": Decimal,
    "DECIMAL128": Decimal,
    "DECIMAL256": Decimal,
    "DOUBLE_ARRAY": parse_array,
}


def parse_column(heading, cells):
    name, type_name, param = heading.split(":")
    parse = PARSERS.get(type_name, int)
    return Column(name, type_name, int(param), [None if cell == NULL else parse(cell) for cell in cells])


def load(path):
    with open(path, encoding="ascii") as file:
        header, *lines = (line.rstrip("\n").split("\t") for line in file)
    tables, micros, *cells = zip(*lines)
    return Sheet(list(tables), [int(cell) for cell in micros], list(map(parse_column, header, cells)))
