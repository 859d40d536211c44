import dask.array as da
import numpy as np
import pytest

import nearwise as nw
from helpers import assert_close, blobs


def test_masked_ids_are_in_no_group():
    X, y = blobs(120, 3)
    hidden = np.arange(120) % 5 == 0
    ids = da.from_array(np.ma.array(y, mask=hidden), 50)
    found = nw.dask.fit(nw.RCA(), da.from_array(X, (40, 3)), ids)
    assert_close(found.components_, nw.RCA().fit(X, np.where(hidden, -1, y)).components_, 1e-9)


def test_a_fit_on_one_machine_sees_the_masks_too():
    X, y = blobs(120, 3)
    model = nw.RCA().fit(X, da.ma.masked_equal(da.from_array(y, 50), 0))
    assert_close(model.components_, nw.RCA().fit(X, np.where(y == 0, -1, y)).components_, 1e-9)
    with pytest.raises(ValueError, match="masked values"):
        model.transform(da.ma.masked_greater(da.from_array(X, 50), 0))
