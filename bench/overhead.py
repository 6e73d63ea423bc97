"""The time of views and of operators on 16 elements, beside NumPy's and PyTorch's."""

import importlib
import importlib.util
import timeit

CALLS = 5_000
ROUNDS = 15

# Each statement, and NumPy's where that is spelt differently.
CASES = {
    "x.reshape(2, 8)": None,
    "x.T": None,
    "x.permute(1, 0)": "x.transpose(1, 0)",
    "x[1]": None,
    "x[:, 1:3]": None,
    "x[None, ..., 0]": None,
    "row.squeeze()": None,
    "x.diagonal()": None,
    "x + y": None,
    "x * 2.0": None,
    "x < y": None,
    "z += y": None,
    "lib.add(x, y, out=z)": None,
    "lib.exp(x)": None,
    "lib.where(mask, x, y)": None,
    "x.sum(axis=1)": None,
    "x @ y": None,
    "lib.cat([x, y])": "lib.concatenate([x, y])",
    "x.clone()": "x.copy()",
    "x.to(lib.float64)": "x.astype(lib.float64)",
    "x[rows]": None,
    "x[mask]": None,
    "z[1] = 2.0": None,
    "lib.zeros((4, 4))": None,
}
SETUP = """
x, y, z = (lib.ones((4, 4), dtype=lib.float32) for _ in range(3))
mask, row, rows = x > 0, x[:1], lib.arange(2)
"""


def main() -> None:
    names = [name for name in ("tilecast", "numpy", "torch") if importlib.util.find_spec(name)]
    print(f"{'nanoseconds':24}", *(f"{name:>9}" for name in names))
    for statement, in_numpy in CASES.items():
        timers = [
            timeit.Timer(
                in_numpy if name == "numpy" and in_numpy else statement,
                SETUP,
                globals={"lib": importlib.import_module(name)},
            )
            for name in names
        ]
        rounds = [[timer.timeit(CALLS) for timer in timers] for _ in range(ROUNDS)]
        medians = [sorted(times)[ROUNDS // 2] for times in zip(*rounds, strict=True)]
        print(f"{statement:24}", *(f"{median / CALLS * 1e9:9.0f}" for median in medians))


if __name__ == "__main__":
    main()
