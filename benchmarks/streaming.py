"""Time and peak memory of `pbnn predict` on a long file, and on one with a tenth of its rows."""

import argparse
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow
from pyarrow.parquet import ParquetFile, ParquetWriter
from scale import table
from timing import isolated, peak_gigabytes, print_table

import pbnn
from pbnn._cli import main as command

BLOCK_ROWS = 50_000  # which a file repeats
BLOCKS_PER_ROW_GROUP = 20


def block(rows: int, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    X, y = table(rows, seed)
    frame = pd.DataFrame(X).add_prefix("x")
    frame.insert(0, "id", [f"{at:07}" for at in range(rows)])
    return frame.assign(site=np.resize(["north", "south", "east"], rows)), y


def fit(path: Path) -> None:
    """A cheap one, so that reading and writing show."""
    X, y = block(2_000, 0)
    pbnn.fit(pbnn.BNN(pbnn.MLP(())), X.drop(columns="id"), y, pbnn.Laplace()).save(path)


def write(path: Path, blocks: int) -> None:
    frame = block(BLOCK_ROWS, 1)[0]
    if path.suffix == ".csv":
        header, body = frame.to_csv(index=False).split("\n", 1)
        with path.open("w") as file:
            file.writelines([f"{header}\n", *[body] * blocks])
        return
    rows = pyarrow.Table.from_pandas(frame)
    with ParquetWriter(path, rows.schema, use_dictionary=["site"]) as writer:
        for start in range(0, blocks, BLOCKS_PER_ROW_GROUP):
            copies = min(BLOCKS_PER_ROW_GROUP, blocks - start)
            writer.write_table(pyarrow.concat_tables([rows] * copies))


def predict(fit: Path, source: Path, output: Path) -> tuple[float, float, float]:
    began, processor = time.perf_counter(), time.process_time()
    with suppress(SystemExit):
        command(["predict", str(fit), str(source), "--keep", "id", "-o", str(output)])
    return time.perf_counter() - began, time.process_time() - processor, peak_gigabytes()


def rows_in(path: Path) -> int:
    if path.suffix == ".parquet":
        return ParquetFile(path).metadata.num_rows
    with path.open("rb") as file:
        return sum(1 for _ in file) - 1


def measured(folder: Path, gigabytes: float) -> Iterator[list[str]]:
    isolated(fit, folder / "fit.pbnn")
    block_bytes = len(block(BLOCK_ROWS, 1)[0].to_csv(index=False))
    tenth = int(np.ceil(gigabytes * 1e8 / block_bytes))
    for name, suffix in {"CSV": ".csv", "Parquet": ".parquet"}.items():
        for blocks in (tenth, 10 * tenth):
            source, output = folder / f"rows{suffix}", folder / f"predictions{suffix}"
            isolated(write, source, blocks)
            seconds, processor, peak = isolated(predict, folder / "fit.pbnn", source, output)
            rows = rows_in(output)
            assert rows == blocks * BLOCK_ROWS
            size, times = source.stat().st_size / 1e9, (f"{seconds:.1f} s", f"{processor:.1f} s")
            yield [name, f"{rows:,}", f"{size:.2f} GB", *times, f"{peak:.2f} GB"]
            source.unlink()
            output.unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=2.0, help="of the longer CSV file")
    parser.add_argument("--folder", help="with room for it; by default, the temporary one")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        header = ["In and out", "Rows", "Input", "Time", "Processor time", "Peak memory"]
        print_table(header, measured(Path(folder), arguments.gigabytes))


if __name__ == "__main__":
    main()
