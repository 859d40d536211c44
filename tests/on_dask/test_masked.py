import dask.array as da
import numpy as np

import nearwise as nw
from helpers import assert_close, blobs


def test_masked_ids_are_in_no_group():
    X, y = blobs(120, 3)
    hidden = np.arange(120) % 5 == 0
    ids = da.from_array(np.ma.array(y, mask=hidden), 50)
    found = nw.dask.fit(nw.RCA(), da.from_array(X, (40, 3)), ids)
    assert_close(found.components_, nw.RCA().fit(X, np.where(hidden, -1, y)).components_, 1e-9)
