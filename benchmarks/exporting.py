"""An exported fit of the diamonds beside `predict`, in a Python without pbnn and in Node.js."""

import argparse
import json
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from timing import print_table

import pbnn

# Each prints the outputs at the rows of rows.json, and the median seconds that one row takes.
PYTHON = """
import json, sys, time, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(sys.argv[1] + "/model.onnx", options)
rows, times = json.load(open(sys.argv[1] + "/rows.json")), []
for at in range(200):
    row, began = {name: cells[at : at + 1] for name, cells in rows.items()}, time.perf_counter()
    session.run(None, row)
    times.append(time.perf_counter() - began)
print(json.dumps([[one.tolist() for one in session.run(None, rows)], numpy.median(times)]))
"""
NODE = """
const ort = require("onnxruntime-web"), folder = process.argv[1];
const rows = require(folder + "/rows.json"), times = [];
const tensor = cells => new ort.Tensor(typeof cells[0] == "string" ? "string" : "float64", cells);
const feed = (start, end) => Object.fromEntries(
  Object.entries(rows).map(([name, cells]) => [name, tensor(cells.slice(start, end))]));
ort.env.wasm.numThreads = 1;
ort.InferenceSession.create(folder + "/model.onnx").then(async session => {
  const found = await session.run(feed(0));
  for (let at = 0; at < 200; at++) {
    const row = feed(at, at + 1), began = performance.now();
    await session.run(row);
    times.push((performance.now() - began) / 1000);
  }
  const outputs = session.outputNames.map(name => [...found[name].data]);
  console.log(JSON.stringify([outputs, times.sort((a, b) => a - b)[100]]));
});
"""


def rows(python: str, node: Path | None, folder: Path) -> Iterator[list[str]]:
    X, y = pbnn.datasets.diamonds()
    X, X_test, y = X[:600], X[600:], y[:600]
    (folder / "rows.json").write_text(json.dumps(X_test.to_dict("list")))
    model, stack = pbnn.BNN.for_data(X, y), pbnn.auto_fit(X, y)
    commands = [[python, "-I", "-c", PYTHON], *[["node", "-e", NODE]] * bool(node)]
    for name, posterior, draws in [
        ("`auto_fit`", stack, 100),
        ("`auto_fit`", stack, 200),
        ("NUTS", pbnn.fit(model, X, y), 100),
        ("Laplace", pbnn.fit(model, X, y, pbnn.Laplace()), 100),
    ]:
        error = posterior.to_onnx(folder / "model.onnx", draws=draws)
        expected, each, times = posterior.predict(X_test).to_frame(), [], []
        for command in commands:
            outputs, seconds = json.loads(subprocess.check_output([*command, folder], cwd=node))
            found = pd.DataFrame(np.transpose(outputs[:-1]), expected.index, expected.columns)
            each.append((found - expected).abs().div(expected["std"], axis=0).max(axis=1))
            times.append(f"{1e3 * seconds:.2f} ms")
        errors = np.max(each, 0)
        figures = f"{error:.3f}", f"{(errors <= error).mean():.1%}", f"{errors.max():.3f}"
        yield [name, str(draws), *figures, *times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable, help="one that has ONNX Runtime")
    parser.add_argument("--node", type=Path, help="a folder where npm installed onnxruntime-web")
    arguments = parser.parse_args()
    header = ["Fit", "Draws", "Reported error", "Rows within it", "Worst row", "Python"]
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        found = rows(arguments.python, arguments.node, Path(folder))
        print_table(header + ["Node.js"] * bool(arguments.node), found)


if __name__ == "__main__":
    main()
