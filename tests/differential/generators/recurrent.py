"""RNN, LSTM and SVDF. Their state carries over from one invocation to the next."""

from tests.differential.case import Dim, generator
from tests.tflite_builder import Quantization, options

RELU, RELU6, TANH = 1, 3, 4


class Layer:
    """Sizes and operands for one operator, in the scheme "float", "hybrid" or "integer"."""

    def __init__(self, c, *schemes):
        self.c, self.scheme = c, c.choice(*schemes)
        self.batch, self.depth = c.integer(1, 3), c.integer(1, 20)
        # A resize resets the state of all cases in a model, so a dynamic case has one at each step.
        lengths = c.shuffled(range(1, 6))
        self.time_major, self.steps = c.chance(), Dim(lengths) if c.dynamic else lengths[0]
        self.cells, self.coupled = c.integer(2, 20), c.chance(0.3)  # Of an LSTM.
        self.dtype = "int8" if self.scheme == "integer" else "float32"
        # A rounding that goes the other way in one step moves all later ones.
        c.tolerance = 2e-2 if self.scheme == "hybrid" else 2e-5
        c.steps_off = 0

    def input(self):
        shape = [self.batch, self.depth]
        if "SEQUENCE" in self.c.name:
            shape.insert(0 if self.time_major else 1, self.steps)
        return self.c.input(shape, self.dtype)

    def weights(self, *shape, dtype="int8"):
        size = self.c.real(0.5, 1.5) / shape[-1] ** 0.5
        if self.scheme == "float" or dtype == "float32":
            return self.c.constant(shape, "float32", low=-size, high=size)
        most = 127 if dtype == "int8" else 32767
        return self.c.constant(shape, dtype, Quantization(size / most), low=-most)

    def bias(self, size):
        if self.scheme == "integer":
            return self.c.constant([size], "int32", Quantization(1e-4))
        return self.c.constant([size], "float32", low=-1, high=1)

    def state(self, size, dtype="float32", quantization=None):
        return self.c.graph.variable([self.batch, size], dtype, quantization)

    def options(self, table, **fields):
        fields.setdefault("fusedActivationFunction", self.c.choice(TANH, TANH, RELU, RELU6, 0))
        if "SEQUENCE" in self.c.name:
            fields["timeMajor"] = self.time_major
        return options(table, **{"asymmetricQuantizeInputs": self.c.chance(), **fields})

    def rnn(self, units):
        weights = [self.weights(units, self.depth), self.weights(units, units)]
        return [*weights, self.bias(units), self.state(units)]

    def auxiliary(self, weights):
        """No auxiliary input, one for the backward direction, or one with weights."""
        if self.c.chance():
            return [self.input(), *weights]  # LiteRT assumes that both inputs have one depth.
        # LiteRT's batch-major and dynamic-range RNNs forget the backward direction's own input.
        forgets = self.scheme != "float" or ("RNN" in self.c.name and not self.time_major)
        alone = self.c.chance() and not forgets
        return [self.input() if alone else None] + [None] * len(weights)

    def directions(self, inputs, settings):
        results = [self.c.result("float32") for _ in range(1 if settings.mergeOutputs else 2)]
        return self.c.op(self.c.name, inputs, results, settings)


@generator("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN")
def rnn(c):
    layer = Layer(c, "float", "hybrid")
    settings = layer.options("RNN" if c.name == "RNN" else "SequenceRNN")
    return c.op(
        c.name, [layer.input(), *layer.rnn(c.integer(1, 20))], c.result("float32"), settings
    )


@generator("BIDIRECTIONAL_SEQUENCE_RNN")
def bidirectional_rnn(c):
    layer = Layer(c, "float", "hybrid")
    # LiteRT's time-major dynamic-range kernel runs the whole sequence once for each of its steps.
    layer.time_major &= layer.scheme == "float"
    units = [c.integer(1, 20), c.integer(1, 20)]
    inputs = [layer.input(), *layer.rnn(units[0]), *layer.rnn(units[1])]
    inputs += layer.auxiliary([layer.weights(size, layer.depth) for size in units])
    settings = layer.options("BidirectionalSequenceRNN", mergeOutputs=c.chance())
    return layer.directions(inputs, settings)


class Lstm:
    def __init__(self, layer, diagonal=False, twin=None):
        """LiteRT wants the two directions, which are twins, to have one width."""
        c = layer.c
        self.layer, self.cells, self.coupled = layer, layer.cells, layer.coupled
        projected, peepholes = c.chance(0.4) and not diagonal, c.chance(0.4)
        self.width = c.integer(1, 20) if projected else self.cells
        if twin:
            projected, self.width = twin.projected, twin.width
        self.projected = projected
        if layer.scheme == "integer" and peepholes:
            self.width = self.cells  # LiteRT's integer peepholes assume it.

        recurrent = [self.cells] if diagonal else [self.cells, self.width]
        recurrent_type = "float32" if diagonal else "int8"
        vector_type = "int16" if layer.scheme == "integer" else "int8"
        self.weights = self.gates(lambda: layer.weights(self.cells, layer.depth))
        self.weights += self.gates(lambda: layer.weights(*recurrent, dtype=recurrent_type))
        self.weights += self.gates(
            lambda: layer.weights(self.cells, dtype=vector_type) if peepholes else None
        )[:3]
        self.weights += self.gates(lambda: layer.bias(self.cells))
        self.weights.append(layer.weights(self.width, self.cells) if projected else None)
        self.weights.append(layer.bias(self.width) if projected and c.chance() else None)

    def gates(self, make):
        return [None if self.coupled else make(), make(), make(), make()]

    def states(self, hidden=None, cell=None):
        if hidden:
            return [
                self.layer.state(self.width, "int8", hidden),
                self.layer.state(self.cells, "int16", cell),
            ]
        return [self.layer.state(self.width), self.layer.state(self.cells)]


def clips(c):
    return {"cellClip": c.choice(0, 10, 0.8), "projClip": c.choice(0, 0.3)}


@generator("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM", weight=2)
def lstm(c):
    layer = Layer(c, "float", "hybrid", "integer")
    integer, fields = layer.scheme == "integer", clips(c)
    diagonal = c.name != "LSTM" and not integer and c.chance(0.2)
    if diagonal:
        # With asymmetric inputs, LiteRT sums the rows of these vectors as if they were matrices.
        fields |= {"diagonalRecurrentTensors": True, "asymmetricQuantizeInputs": False}
    cell = Lstm(layer, diagonal)
    hidden = c.quantization(layer.dtype, 2)
    inputs = [layer.input(), *cell.weights]
    inputs += cell.states(hidden, Quantization(2.0 ** c.integer(-13, -9)))
    if c.chance(0.3):
        scale = Quantization(1e-3) if integer else None
        bounds = {"low": 300, "high": 1500} if integer else {"low": 0.3, "high": 1.5}
        dtype = "int16" if integer else "float32"
        inputs += cell.gates(lambda: c.constant([cell.cells], dtype, scale, **bounds))
        c.tolerance *= 5
    intermediates = []
    if integer:
        intermediates = [c.result("int16") for _ in range(4)] + [c.result("int8", hidden)]
    table = "LSTM" if c.name == "LSTM" else "UnidirectionalSequenceLSTM"
    settings = layer.options(table, fusedActivationFunction=c.choice(TANH, TANH, RELU), **fields)
    result = c.result(layer.dtype, hidden)
    return c.op(c.name, inputs, result, settings, intermediates=intermediates)


@generator("BIDIRECTIONAL_SEQUENCE_LSTM")
def bidirectional_lstm(c):
    layer = Layer(c, "float", "hybrid")
    forward = Lstm(layer)
    cells = [forward, Lstm(layer, twin=forward)]
    inputs = [layer.input(), *cells[0].weights, *cells[1].weights]
    inputs += cells[0].states() + cells[1].states()
    extra = [cell.gates(lambda: layer.weights(layer.cells, layer.depth)) for cell in cells]
    inputs += layer.auxiliary(extra[0] + extra[1])
    settings = layer.options(
        "BidirectionalSequenceLSTM",
        fusedActivationFunction=TANH,
        # When it merges batch-major outputs, LiteRT misplaces the state of later batch entries.
        mergeOutputs=c.chance() and (layer.time_major or layer.batch == 1),
        **clips(c),
    )
    return layer.directions(inputs, settings)


@generator("LSTM/basic")
def basic_lstm(c):
    batch, depth, cells = c.integer(1, 3), c.integer(1, 20), c.integer(1, 20)
    signal = state = gates = weights = bias = ("float32", None)
    if c.chance():
        scale = c.real(0.002, 0.01)
        signal, weights = ("uint8", Quantization(2**-7, 128)), ("uint8", Quantization(scale, 120))
        state, gates = ("int16", Quantization(2**-11)), ("int16", Quantization(2**-12))
        bias = ("int32", Quantization(scale * 2**-7))
    inputs = [c.input([batch, depth], *signal), c.input([batch, cells], *signal)]
    inputs += [c.constant([4 * cells, depth + cells], *weights), c.constant([4 * cells], *bias)]
    inputs.append(c.input([batch, cells], *state))
    results = [c.result(*kind) for kind in (signal, state, signal, gates)]
    settings = options("LSTM", kernelType=1, fusedActivationFunction=TANH)
    c.steps_off = 0
    return c.op("LSTM", inputs, results, settings)[:2]


@generator("SVDF")
def svdf(c):
    layer = Layer(c, "float", "hybrid", "integer")
    rank, units, memory = c.integer(1, 3), c.integer(1, 12), c.integer(1, 9)
    integer, filters = layer.scheme == "integer", rank * units
    inputs = [layer.input(), layer.weights(filters, layer.depth)]
    inputs.append(layer.weights(filters, memory, dtype="int16" if integer else "int8"))
    inputs.append(layer.bias(units) if c.chance(0.7) else None)
    inputs.append(layer.state(filters * memory, *["int16", Quantization(2e-3)] * integer))
    settings = layer.options(
        "SVDF", rank=rank, fusedActivationFunction=c.choice(RELU, integer * RELU)
    )
    return c.op("SVDF", inputs, c.result(layer.dtype), settings)
