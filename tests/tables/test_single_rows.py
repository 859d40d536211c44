"""To encode one row takes nothing that grows with what the encoder knows."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import nearwise as nw
from helpers import peak_bytes

COUNT = 10_000
USERS = pd.DataFrame({"user": [f"user{at // 2}" for at in range(2 * COUNT)]})


def bytes_for(encoder, row):
    encoder.transform(row)
    return peak_bytes(lambda: encoder.transform(row))


@pytest.mark.parametrize("library", [pd.DataFrame, pa.table])
@pytest.mark.parametrize("dtype", [object, "category"])
def test_rare_or_declared_categories(dtype, library):
    table = library(USERS.astype(dtype))
    # A flag and a code for each declared category are all that it may take.
    assert bytes_for(nw.TableEncoder().fit(table), table[5:6]) < 6 * COUNT


def test_frequent_categories():
    encoder = nw.TableEncoder(max_categories=COUNT).fit(USERS)
    assert np.flatnonzero(encoder.transform(USERS[:1])) == 0
    assert bytes_for(encoder, USERS[5:6]) < 20 * COUNT


def test_words():
    texts = pd.DataFrame({"note": [f"about w{at} w{at + 1}" for at in range(COUNT)]})
    assert bytes_for(nw.TableEncoder(max_categories=COUNT).fit(texts), texts[5:6]) < 20 * COUNT
