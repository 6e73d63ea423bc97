"""Times the zoo in tilecast and in ONNX Runtime, by turns. A decoder's run is a whole text."""

import os
from functools import partial

from bench import report, zoo
from bench.engines import SUBJECT
from bench.models import measure, positive
from bench.worker import Job
from bench.zoo import decoding

DECODERS = {SUBJECT: decoding.load_tilecast, "onnxruntime": decoding.load_onnxruntime}


def main() -> None:
    parser = zoo.argument_parser("timing", __doc__)
    parser.add_argument("--threads", type=positive, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=positive, default=5)
    parser.add_argument("--seconds", type=float, default=0.2, help="the length of one turn")
    arguments = parser.parse_args()
    table = report.Table(list(DECODERS))
    print(f"{report.cpu_name()}; threads: {arguments.threads}\n{table.header()}", flush=True)
    results = []
    for model in zoo.matching(arguments.filter):
        paths = model.onnx_path(arguments.directory), model.reference_path(arguments.directory)
        jobs = [
            Job(
                engine,
                *paths,
                arguments.threads,
                avx2=False,
                loader=partial(load, prompt=model.prompt) if model.prompt else None,
            )
            for engine, load in DECODERS.items()
        ]
        results.append(measure(jobs, arguments.rounds, arguments.seconds))
        print(table.row(model.name, results[-1]), flush=True)
    print(table.footer(report.geometric_means(results)))


if __name__ == "__main__":
    main()
