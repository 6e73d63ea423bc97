"""Models that run for long or for ever, for the tests of stopping and of sharing."""

import time

import numpy as np
from helpers import Graph, parse, tensor

FOR_EVER = 2**62


def counter():
    """Adds 1 to `total` as often as `trips` says."""
    return parse(
        """(int64 trips, float[4] total) => (float[4] sum) {
            sum = Loop(trips, "", total) <body = step (int64 i, bool go, float[4] old)
                => (bool on, float[4] new) { on = Identity(go)  new = Add(old, one) }> }""",
        {"one": 1},
    )


def trips(count, total=0):
    return {"trips": tensor(count, np.int64), "total": np.full(4, total, np.float32)}


def scan():
    """Sums the rows of x one at a time."""
    return parse(
        """(float[4] total, float[rows,4] x) => (float[4] sum) {
            sum = Scan(total, x) <num_scan_inputs = 1, body = step (float[4] old, float[4] row)
                => (float[4] new) { new = Add(old, row) }> }"""
    )


def one_kernel():
    """One attention kernel, whose work is the square of x's length."""
    g = Graph()
    x = g.input(np.zeros((1, 1, 1, 16)), shape=[1, 1, "length", 16], name="x")
    return g.model(g.Attention(x, x, x))


def tokens(length):
    """A million take hours."""
    return {"x": np.broadcast_to(np.float32(0.25), (1, 1, length, 16)).copy()}


def perceptron(noise, width=128, depth=3):
    """With its answer as a function. Its arena grows with the rows of x."""
    layers = [noise(width, width) / width**0.5 for _ in range(depth)]
    g = Graph()
    y = g.input(np.zeros((1, width)), shape=["rows", width], name="x")
    for weights in layers:
        y = g.Tanh(g.MatMul(y, weights))

    def answer(x):
        for weights in layers:
            x = np.tanh(x @ weights)
        return x

    return g.model(y), answer


def wait_until(condition):
    """It counts its looks, since a suspended process would pass any deadline."""
    for _ in range(30_000):
        if condition():
            return
        time.sleep(0.001)
    raise AssertionError("it never happened")
