"""Several small networks of one shape, as a map from rows to one embedding."""

from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from nearwise._base.arrays import row_blocks
from nearwise._base.state import Field, saved
from nearwise._engine import Engine
from nearwise._typing import Array, Indices

#: So many outputs keep the rows' distances roughly, under a random map.
OUTPUTS = 16


class Shape(NamedTuple):
    n_maps: int
    n_hidden: int
    n_outputs: int


class Layers(NamedTuple):
    """One network: it maps x to relu(u W + b) V + u L, where u is x − centre, gated."""

    #: [W L], each row times its feature's gate.
    first: Array
    bias: Array
    #: V over an identity, which passes the linear outputs on.
    second: Array

    def outputs(self, sums: Array, engine: Engine) -> Array:
        """From the first layer's sums, which it overwrites."""
        sums += self.bias
        np.maximum(sums, self.floors, out=sums)
        return product(sums, self.second, engine)

    @property
    def floors(self) -> Array:
        """0 for the ReLUs, and none for the linear outputs."""
        return np.where(np.arange(len(self.bias)) < self.n_hidden, 0, -np.inf).astype(
            self.bias.dtype
        )

    @property
    def n_hidden(self) -> int:
        return int(self.second.shape[0] - self.second.shape[1])


def product(first: Array, second: Array, engine: Engine) -> Array:
    """By the core, which gives a row the same result in any batch. BLAS does not."""
    return engine.core.matmul(first, False, second, False, engine.threads)


def tensor_sizes(columns: Indices, n_hidden: int, n_outputs: int) -> list[int]:
    """Of W, L, b, V and the gates, as they follow each other in a network's parameters."""
    n_features, n_gates = len(columns), int(columns.max()) + 1
    return [n_features * n_hidden, n_features * n_outputs, n_hidden, n_hidden * n_outputs, n_gates]


def _is_whole(self: "Networks") -> bool:
    sizes = tensor_sizes(self.columns, self.n_hidden, self.n_outputs)
    return min(*sizes, self.columns.min() + 1) > 0 and sum(sizes) == self.parameters.shape[1]


@saved(
    "Networks",
    columns=Field("i", "D"),
    centre=Field("f", "D"),
    n_hidden=Field(int),
    n_outputs=Field(int),
    parameters=Field("f", "mp", holds=_is_whole),
)
@dataclass(eq=False)
class Networks:
    #: The features of one column share a gate.
    columns: Indices
    centre: Array
    n_hidden: int
    n_outputs: int
    #: A row for each network.
    parameters: Array

    @classmethod
    def random(
        cls,
        columns: Indices,
        centre: Array,
        radius: float,
        shape: Shape,
        random: np.random.Generator,
    ) -> "Networks":
        """A start near a multiple of Euclidean distance, for rows about `radius` from `centre`.

        A large one keeps the rows' local geometry through training. With few outputs there is none
        to keep, and the linear part starts smaller.
        """
        n_maps, n_hidden, n_outputs = shape
        linear_size, hidden_size = 4 * min(1, n_outputs / OUTPUTS), 1.25

        def normal(size: int, std: float) -> Array:
            return random.standard_normal((n_maps, size), np.float32) * np.float32(std)

        tensors = (
            normal(len(columns) * n_hidden, 1 / radius),
            normal(len(columns) * n_outputs, linear_size / radius / n_outputs**0.5),
            np.zeros((n_maps, n_hidden), np.float32),
            normal(n_hidden * n_outputs, hidden_size * (2 / n_hidden / n_outputs) ** 0.5),
            np.ones((n_maps, columns.max() + 1), np.float32),
        )
        return cls(columns, centre.astype(np.float32), n_hidden, n_outputs, np.hstack(tensors))

    def __len__(self) -> int:
        return len(self.parameters)

    @property
    def ends(self) -> Array:
        return np.cumsum(tensor_sizes(self.columns, self.n_hidden, self.n_outputs))

    def layers(self, at: int, dtype: type = np.float32) -> Layers:
        W, L, b, V, gates = np.split(self.parameters[at].astype(dtype), self.ends[:-1])
        first = np.hstack([W.reshape(-1, self.n_hidden), L.reshape(-1, self.n_outputs)])
        second = np.vstack([V.reshape(-1, self.n_outputs), np.eye(self.n_outputs, dtype=dtype)])
        return Layers(first * gates[self.columns, None], np.pad(b, (0, self.n_outputs)), second)

    def absorbing(self, axes: Array) -> "Networks":
        """The same maps without their last features, which were the others times these axes."""
        count, n, parameters = len(axes), self.n_hidden, []
        gates = np.ones(self.columns[:count].max() + 1)
        for first, bias, second in (self.layers(at, np.float64) for at in range(len(self))):
            W, L = np.hsplit(first[:count] + axes @ first[count:], [n])
            parameters.append(np.concatenate([W, L, bias[:n], second[:n], gates], axis=None))
        kept = self.columns[:count], self.centre[:count]
        return Networks(*kept, n, self.n_outputs, np.array(parameters, np.float32))

    def joined(self, X: Array, engine: Engine) -> Array:
        """The outputs side by side, scaled so that a squared distance is the mean of theirs."""
        Z = np.empty((len(X), len(self), self.n_outputs), X.dtype)
        if (stack := (known := _STACKS.setdefault(self, {})).get(X.dtype.type)) is None:
            stack = known[X.dtype.type] = _Stack.of(self, X.dtype.type)
        for rows in row_blocks(len(X), X.shape[1] // 2 + len(stack.biases)):
            sums = product(np.subtract(X[rows], self.centre, dtype=X.dtype), stack.firsts, engine)
            sums += stack.biases
            np.maximum(sums, stack.floors, out=sums)
            units = np.ascontiguousarray(sums.reshape(len(sums), len(self), -1).swapaxes(0, 1))
            for at, second in enumerate(stack.seconds):
                Z[rows, at] = product(units[at], second, engine)
        Z /= len(self) ** 0.5
        return Z.reshape(len(X), -1)


class _Stack(NamedTuple):
    """All the networks' `Layers`, with the first ones side by side for one product."""

    firsts: Array
    biases: Array
    floors: Array
    seconds: tuple[Array, ...]

    @classmethod
    def of(cls, networks: Networks, dtype: type) -> "_Stack":
        layers = [networks.layers(at, dtype) for at in range(len(networks))]
        firsts, biases, seconds = zip(*layers, strict=True)
        return cls(
            np.hstack(firsts), np.hstack(biases), np.tile(layers[0].floors, len(layers)), seconds
        )


#: By precision. They take longer to build than a few rows take to map, and would swell a pickle.
_STACKS: WeakKeyDictionary[Networks, dict[type, _Stack]] = WeakKeyDictionary()
