"""Writes from data frames. The client sends those directly, whatever sf_dir says."""

from itertools import chain, cycle, groupby, islice
from operator import itemgetter

import pandas as pd
import pyarrow as pa
import questdb

from record_batch import record_batch


class FrameWriter:
    def open(self, frame_rows, conf):
        self.frame_rows = frame_rows
        self.db = questdb.connect(conf)

    def send(self, table, frame):
        """Returns when the rows are acknowledged."""
        self.db.dataframe(frame, table_name=table, at="timestamp", max_rows_per_batch=self.frame_rows)

    def drain(self):
        """Has nothing to wait for, as send has waited."""

    def close(self):
        self.db.close()


class ArrowWriter(FrameWriter):
    """Streams slices of one record batch. They share its dictionaries, whose ids the client remembers."""

    def __init__(self, sheet):
        self.tables = sheet.tables
        self.batch = record_batch(sheet)

    def open(self, frame_rows, conf):
        super().open(frame_rows, conf)
        self.frames = [list(self.slices(start)) for start in range(0, len(self.tables), frame_rows)]

    def slices(self, start):
        """Yields a frame's rows, table by table."""
        for table, run in groupby(self.tables[start : start + self.frame_rows]):
            length = len(list(run))
            yield table, self.batch.slice(start, length)
            start += length

    def write(self, rows):
        frames = islice(cycle(self.frames), rows // self.frame_rows)
        for table, run in groupby(chain.from_iterable(frames), key=itemgetter(0)):
            self.send(table, pa.RecordBatchReader.from_batches(self.batch.schema, [batch for _, batch in run]))


class PandasWriter(FrameWriter):
    """Writes the rows of one table from NumPy columns, or from Arrow ones where NumPy has no such type."""

    # Each call ends by waiting for its ack, so the frame holds the rows several times over.
    COPIES = 5

    def __init__(self, sheet):
        (self.table,) = set(sheet.tables)
        copies = pa.Table.from_batches([record_batch(sheet)] * self.COPIES).combine_chunks()
        self.frame = copies.to_pandas(types_mapper=self.arrow_dtype)

    @staticmethod
    def arrow_dtype(arrow_type):
        if pa.types.is_decimal(arrow_type) or arrow_type == pa.uuid():
            return pd.ArrowDtype(arrow_type)
        return None

    def write(self, rows):
        for done in range(0, rows, len(self.frame)):
            self.send(self.table, self.frame.iloc[: rows - done])
