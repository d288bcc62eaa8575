import json
import os
import pickle

import numpy as np
import pandas as pd
import pytest
import safetensors
import safetensors.numpy

import pbnn
from tests.cases import METHODS, ROOT, data, fitted, run_python

ARCHIVES = ROOT / "tests" / "archives"


@pytest.fixture
def saved(tmp_path):
    fitted("laplace").save(tmp_path / "fit.pbnn")
    return tmp_path / "fit.pbnn"


@pytest.mark.slow
def test_archives_of_every_version_load_in_a_new_process_without_pickle():
    output = run_python(
        """
import json, pathlib, sys, pbnn
folder, load = pathlib.Path(sys.argv[1]), pbnn.load
X = pbnn.read_table(folder / "inputs.csv")
def forbid(event, _):
    assert event != "pickle.find_class"
sys.addaudithook(forbid)
fits = {path.stem: load(path) for path in folder.glob("*.pbnn")}
print(json.dumps({name: fits[name].predict(X).to_frame().to_dict("list") for name in fits}))
""",
        ARCHIVES,
    )
    found = json.loads(output)
    first = {f"v1-{method}" for method in METHODS if method != "sghmc"}
    third = {f"v3-{kind}" for kind in ("nuts", "laplace", "gp", "stack", "no-rows")}
    assert first | {"v2-laplace", "v2-nuts"} | third <= set(found)
    for name, columns in found.items():
        pd.testing.assert_frame_equal(
            pd.DataFrame(columns),
            pd.read_csv(ARCHIVES / f"{name}.csv"),
            rtol=1e-7,
            check_dtype=False,
        )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::pbnn.InputWarning", "ignore::pbnn.ConvergenceWarning")
@pytest.mark.parametrize("kind", ["nuts", "laplace", "stack"])
def test_archives_of_version_3_keep_their_rows_and_labels_and_take_more(kind):
    posterior = pbnn.load(ARCHIVES / f"v3-{kind}.pbnn")
    X, y = posterior.training_data
    assert len(X) == 60 and set(X["id"]) == {f"p{number}" for number in range(1, 12)}
    more = X[:2].assign(dose=[0.123, 0.456], id="p12")
    assert len(posterior.update(more, y[:2]).training_data[0]) == 62


@pytest.mark.slow
def test_a_new_process_predicts_identically(tmp_path):
    for method in METHODS:
        fitted(method).save(tmp_path / method)
    code = """
import json, sys, pbnn
from tests.cases import METHODS, data
fits = {method: pbnn.load(f"{sys.argv[1]}/{method}") for method in METHODS}
print(json.dumps({name: fits[name].predict(data()[0]).std.tolist() for name in fits}))
"""
    for method, std in json.loads(run_python(code, tmp_path)).items():
        assert std == fitted(method).predict(data()[0]).std.tolist()


def rewritten(path, **changes):
    with safetensors.safe_open(path, "numpy") as file:
        metadata = file.metadata()
    return safetensors.numpy.save(safetensors.numpy.load_file(path), metadata | changes)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.read_bytes()[:-9], "truncated"),
        (lambda path: path.read_bytes()[:40], "truncated"),
        (lambda path: b"", "not a pbnn archive"),
        (lambda path: b"a,b\n1,2\n3,4\n", "not a pbnn archive"),
        (lambda path: pickle.dumps({"a": 1}), "not a pbnn archive"),
        (lambda path: safetensors.numpy.save({"w": np.ones(3)}), "not a pbnn archive"),
        (lambda path: path.read_bytes()[:-3] + b"\x01\x02\x03", "checksum"),
        (lambda path: path.read_bytes().replace(b"tanh", b"relu"), "checksum"),
        (lambda path: rewritten(path, version="4"), "format version 4.*newer pbnn"),
    ],
)
def test_bad_archives_get_a_clear_error(saved, damage, message):
    saved.write_bytes(damage(saved))
    with pytest.raises(pbnn.InputError, match=r"fit\.pbnn: .*" + message):
        pbnn.load(saved)


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(OSError(28, "No space left"), pbnn.InputError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_failed_write_leaves_the_earlier_file_whole(saved, monkeypatch, failure, raised):
    def fail(_):
        raise failure

    before = {path: path.read_bytes() for path in saved.parent.iterdir()}
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(raised):
        fitted("gp").save(saved)
    assert {path: path.read_bytes() for path in saved.parent.iterdir()} == before


def test_missing_files_and_folders_are_named(tmp_path):
    with pytest.raises(pbnn.InputError, match=r"Cannot read .*absent\.pbnn"):
        pbnn.load(tmp_path / "absent.pbnn")
    with pytest.raises(pbnn.InputError, match=r"Cannot write .*nowhere"):
        fitted("laplace").save(tmp_path / "nowhere" / "fit.pbnn")
    with pytest.raises(pbnn.InputError, match="it is a folder"):
        fitted("laplace").save(tmp_path)
