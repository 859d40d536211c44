"""Whatever is done to a saved model, it loads and works, or is refused with a ValueError."""

import io
import json
from pathlib import Path

import numpy as np
import pytest

import nearwise as nw
from storage.models import answers

FILES = sorted(set(Path(__file__).parents[1].glob("storage/format_*/*.npz")))
FILES = [path.read_bytes() for path in FILES if path.stem != "answers"]
ODD = [None, True, -1, 0, 2**70, 0.5, float("nan"), "", "array", "NCA", "Index", [], {}, [[]]]


def damage_bytes(random, data):
    data = bytearray(data)
    # The list of contents at the end has no checksum, so it gets half of the attention.
    start = random.choice([0, len(data) - 600])
    for at in random.integers(start, len(data), random.integers(1, 5)):
        data[at] = random.choice([0, 255, random.integers(256)])
    return bytes(data[: random.integers(len(data))] if random.random() < 0.1 else data)


def places(node):
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for key in keys:
        yield node, key
        yield from places(node[key])


def damage_contents(random, data):
    with np.load(io.BytesIO(data)) as stored:
        arrays = dict(stored)
    header = json.loads(arrays.pop("header").item())
    if random.random() < 0.6:
        spots = list(places(header))
        (node, key), (other, other_key) = (spots[at] for at in random.integers(len(spots), size=2))
        choices = [ODD[random.integers(len(ODD))], json.loads(json.dumps(other[other_key]))]
        if (choice := random.integers(3)) == 2:
            del node[key]
        else:
            node[key] = choices[choice]
    else:
        array = arrays[name := random.choice(list(arrays))]
        odd = [array[1:], array[:0], array.T, array[None], array.astype(str), array[::-1]]
        if array.dtype.kind in "if":
            odd += [array - 9, array * 1000, array * np.nan, array.astype(complex)]
        arrays[name] = odd[random.integers(len(odd))]
    np.savez(stream := io.BytesIO(), header=np.array(json.dumps(header).encode()), **arrays)
    return stream.getvalue()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("damage", [damage_bytes, damage_contents])
def test_damaged_files(damage, seeds):
    refused = 0
    for seed in seeds:
        random = np.random.default_rng(seed)
        data, model = damage(random, FILES[seed % len(FILES)]), None
        try:
            model = nw.load(io.BytesIO(data))
            assert np.isfinite(answers(model)).all()
        except Exception as error:
            # A parameter is checked where it is used, as if the user had set it.
            is_clear = type(error) in (ValueError, TypeError) and model is not None
            if not (is_clear or str(error).startswith("The file ")):
                raise AssertionError(f"seed {seed}") from error
            refused += 1
    assert 0 < refused < len(seeds)
