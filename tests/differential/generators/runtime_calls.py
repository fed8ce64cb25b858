"""Operators that the runtime carries out, in whole or in part."""

import numpy as np

from tests.differential.case import generator, sizes_at
from tests.tflite_builder import STRING, Quantization, options, tensor_type


def plain(c, dtype, shape=()):
    return c.result(dtype, None, shape)


def scalar(c, value, dtype="float32"):
    return c.operand(value, dtype)


@generator("UNIQUE", copies=True)
def unique(c):
    dtype = c.choice("int8", "uint8", "int16", "int32", "int64", "float32")
    spread = c.choice(2, 10, 100)

    def values(rng, sizes):
        return rng.integers(spread, size=sizes) * (1 if dtype == "uint8" else rng.choice([-1.0, 1]))

    x = c.input([c.dim(1, 60)], dtype, None, values=values)
    index = c.choice("int32", "int64")
    results = [plain(c, dtype), plain(c, index)]
    return c.op(c.name, [x], results, options("Unique", idxOutType=tensor_type(index)))


@generator("HASHTABLE", "HASHTABLE_FIND", "HASHTABLE_IMPORT", "HASHTABLE_SIZE", copies=True)
def hashtable(c):
    key, value = c.shuffled([STRING, "int64"])
    table = options(
        "Hashtable",
        tableId=len(c.graph.table.operators),
        keyDtype=tensor_type(key),
        valueDtype=tensor_type(value),
    )
    handle = c.op("HASHTABLE", [], plain(c, "resource", [1]), table)
    count = c.integer(1, 6)
    contents = [c.tensor([count], dtype, low=-3, high=3) for dtype in (key, value)]
    c.op("HASHTABLE_IMPORT", [handle, *contents], [])
    wanted = c.input(c.shape(1, 2), key, low=-3, high=3)
    found = c.op("HASHTABLE_FIND", [handle, wanted, c.tensor([1], value)], plain(c, value))
    return [found, c.op("HASHTABLE_SIZE", [handle], plain(c, "int64"))]


@generator("HASHTABLE_LOOKUP", copies=True)
def hashtable_lookup(c):
    keys = sorted(c.shuffled(range(-8, 8))[: c.integer(1, 10)])
    dtype = c.choice("float32", "int32", "uint8", STRING)
    rows = c.tensor([len(keys), *([] if dtype == STRING else c.shape(0, 2))], dtype)
    wanted = c.input([c.dim(1, 20)], "int32", low=-9, high=9)
    return c.op(c.name, [wanted, c.operand(keys), rows], [c.like(rows), plain(c, "uint8")])


@generator("EMBEDDING_LOOKUP_SPARSE")
def embedding_lookup_sparse(c):
    dense = [c.integer(1, 4) for _ in range(c.integer(1, 3))]
    indices = sorted([c.integer(0, size - 1) for size in dense] for _ in range(c.integer(1, 9)))
    inputs = [
        c.tensor([len(indices)], "int32", low=0, high=4),
        c.operand(indices),
        c.operand(dense),
        c.tensor([len(indices)], "float32", low=0.5),
        c.tensor([5, *c.shape(1, 2)], "float32"),
    ]
    combiner = options("EmbeddingLookupSparse", combiner=c.integer(0, 2))
    return c.op(c.name, inputs, plain(c, "float32"), combiner)


@generator("LSH_PROJECTION", weight=2)
def lsh_projection(c):
    count = c.dim(1, 5)
    # The hash has a method for each of these ranges of lengths.
    length = c.integer(*c.choice((1, 3), (4, 12), (13, 28), (29, 60), (61, 200)))
    inputs = [
        c.tensor([c.integer(1, 4), c.integer(1, 12)], "float32"),
        c.input([count, length], c.choice("uint8", "uint8", "int32"), None),
    ]
    if c.chance():
        inputs.append(c.input([count], "float32"))
    return c.op(c.name, inputs, plain(c, "int32"), options("LSHProjection", type=c.integer(1, 2)))


@generator("SKIP_GRAM", copies=True)
def skip_gram(c):
    def sentence(rng, _):
        return [b"".join(rng.choice([b"a", b"bc", b"d ", b"e ", b" ", b"\t"], rng.integers(14)))]

    grams = options(
        "SkipGram",
        ngramSize=c.integer(1, 3),
        maxSkipSize=c.integer(0, 2),
        includeAllNgrams=c.chance(),
    )
    return c.op(c.name, [c.input([1], STRING, values=sentence)], plain(c, STRING), grams)


@generator("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def non_max_suppression(c):
    count = c.dim(1, 40)
    inputs = [
        c.input([count, 4], "float32"),
        c.input([count], "float32", low=0, high=1),
        scalar(c, c.integer(1, 12), "int32"),
        scalar(c, c.choice(c.real(0, 0.6), 1.5)),
        scalar(c, c.real(-0.2, 0.6)),
    ]
    results = [plain(c, "int32"), plain(c, "int32")]
    if c.name.endswith("5"):
        inputs.append(scalar(c, c.choice(0, 0.1, 0.5)))
        results.insert(1, plain(c, "float32"))
    return c.op(c.name, inputs, results)


@generator("TFLite_Detection_PostProcess", weight=2)
def detection(c):
    dtype = c.choice("float32", "uint8")
    count, classes, regular = c.integer(40, 80), c.integer(1, 6), c.chance()
    # LiteRT leaves the rows that it does not fill undefined, so there must be enough detections.
    settings = {
        "max_detections": c.integer(1, 5),
        "max_classes_per_detection": 1 if regular or dtype == "uint8" else c.integer(1, classes),
        "detections_per_class": c.integer(1, 4),
        "use_regular_nms": regular,
        "nms_score_threshold": c.choice(0.0, 0.3, 0.95) if regular else 0.1,
        "nms_iou_threshold": c.real(0.2, 0.6),
        "num_classes": classes,
        "y_scale": 10.0,
        "x_scale": 8.0,
        "h_scale": 5.0,
        "w_scale": 4.0,
    }

    def fraction(make, shape):
        if dtype == "uint8":
            return make(shape, dtype, Quantization(1 / 256, 0), low=30)
        return make(shape, dtype, low=0.12, high=1)

    inputs = [
        c.input([1, count, c.choice(4, 4, 8)], dtype),
        fraction(c.input, [1, count, classes + c.integer(0, 1)]),
        fraction(c.constant, [count, 4]),
    ]
    return c.op(c.name, inputs, [plain(c, "float32") for _ in range(4)], custom=settings)


def seeds(c):
    return options("Random", seed=c.integer(1, 2**62), seed2=c.integer(-5, 2**40))


@generator("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL")
def random_floats(c):
    shape = list(sizes_at(c.shape(1, 3), 0))
    if c.name == "RANDOM_STANDARD_NORMAL":
        shape[0] *= 2  # LiteRT writes past the end of an odd number of them.
    return c.op(c.name, [c.operand(shape, constant=1)], plain(c, "float32"), seeds(c))


@generator("MULTINOMIAL")
def multinomial(c):
    logits = c.constant([c.integer(1, 4), c.integer(1, 9)], "float32")
    samples = c.operand(c.integer(1, 9), constant=1)
    return c.op(c.name, [logits, samples], plain(c, c.choice("int32", "int64")), seeds(c))


@generator("STABLEHLO_RNG_BIT_GENERATOR", copies=True)
def rng_bit_generator(c):
    algorithm = c.integer(0, 2)
    size = [2 if algorithm == 2 else c.integer(2, 3)]
    state = c.input(size, "uint64", low=0, high=c.choice(5, 2**64 - 1))
    bits = plain(c, c.choice("int32", "int64", "uint32", "uint64"), sizes_at(c.shape(0, 3), 0))
    table = options("StablehloRngBitGenerator", algorithm=algorithm)
    return c.op(c.name, [state], [plain(c, "uint64", size), bits], table)


@generator("AudioSpectrogram")
def audio_spectrogram(c):
    settings = {
        "window_size": c.choice(2, 8, 30, 64, 100),
        "stride": c.integer(1, 40),
        "magnitude_squared": c.chance(),
    }
    wave = c.input([c.dim(20, 300), c.dim(1, 2)], "float32")
    return c.op(c.name, [wave], plain(c, "float32"), custom=settings)


@generator("Mfcc")
def mfcc(c):
    bands = c.choice(5, 20, 40)
    settings = {
        "lower_frequency_limit": c.choice(0, 20, 300.7),
        "upper_frequency_limit": c.choice(4000, 7600),
        "filterbank_channel_count": bands,
        "dct_coefficient_count": c.integer(1, bands),
    }
    power = c.input([c.dim(1, 2), c.dim(1, 5), c.dim(60, 260)], "float32", low=0, high=50)
    rate = c.input([1], "int32", values=lambda rng, _: np.array([rng.choice([16000, 22050])]))
    return c.op(c.name, [power, rate], plain(c, "float32"), custom=settings)
