"""Tables in every layout of `layouts` read back as they were."""

import re

import numpy as np
import pytest

import pbnn
from tests.data.reading import layouts

pytestmark = pytest.mark.filterwarnings("ignore::pbnn.InputWarning")


def following_advice(read, content):
    """As a user who knows the table does. Any advice but these options is a failure."""
    options = {}
    while True:
        try:
            return read(content, **options)
        except pbnn.InputError as error:
            message, before = str(error), dict(options)
            if "--dayfirst" in message:
                options["dayfirst"] = True
            if lines := re.search(r"--skip (\d+)", message):
                options["skip"] = int(lines[1])
            if options == before:
                raise


def assert_same(found, table):
    assert list(found) == list(table)
    for name, column in table.items():
        if column.dtype.kind in "if":
            assert found[name].dtype.kind in "if"
            np.testing.assert_allclose(found[name], column)
        else:
            assert found[name].tolist() == column.tolist()


@pytest.mark.parametrize("writer", layouts.WRITERS, ids=lambda writer: writer.__name__)
def test_a_table_reads_back_equal(read, writer):
    for seed in range(10 if writer is layouts.workbook else 25):
        content, table, units = writer(np.random.default_rng(seed))
        found = following_advice(read, content)
        assert_same(found, table)
        assert found.attrs["units"] == units
