"""Times whole ONNX models in ONNX Runtime, with and without rondo's plug-in.

The sessions take turns, and each one's least time counts. The exit status is 1 if results disagree.
"""

import argparse
import itertools
import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from onnx_models import Job, random_jobs, trained_jobs

import rondo.onnxruntime

# The most relative L2 distance of a model's output from ONNX Runtime's, for each weight_dtype.
BOUNDS = {"f32": 1e-4, "f16": 5e-3, "int8": 3.5e-2}
HOST = "onnxruntime"


def time_us(job: Job, contender: str, threads: int, seconds: float) -> tuple[float, np.ndarray]:
    """The time of a call. Each turn has a new session, since an idle one's threads would spin."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    if contender == HOST:
        session = onnxruntime.InferenceSession(job.model, options, ["CPUExecutionProvider"])
    else:
        session = rondo.onnxruntime.InferenceSession(job.model, options, weight_dtype=contender)
    result = job.run(session)
    times: list[float] = []
    while not times or sum(times) < seconds:
        start = time.perf_counter()
        job.run(session)
        times.append(time.perf_counter() - start)
    return min(times) / len(job.calls) * 1e6, result


def measure(job: Job, threads: int, rounds: int, seconds: float) -> dict[str, Any]:
    least_us = dict.fromkeys([HOST, *BOUNDS], float("inf"))
    results = {}
    for _, contender in itertools.product(range(rounds), least_us):
        taken_us, results[contender] = time_us(job, contender, threads, seconds)
        least_us[contender] = min(least_us[contender], taken_us)
    size = np.linalg.norm(results[HOST])
    errors = {name: float(np.linalg.norm(results[name] - results[HOST]) / size) for name in BOUNDS}
    inputs = job.calls[0] | job.states
    return {
        "name": job.name,
        "threads": threads,
        "recurrent_share": rondo.onnxruntime.recurrent_share(job.model, inputs, threads=threads),
        "time_us": least_us,
        "error": errors,
        "agrees": all(errors[name] <= bound for name, bound in BOUNDS.items()),
    }


def line_of(row: dict[str, Any]) -> str:
    host_us = row["time_us"][HOST]
    gains = "".join(f"{host_us / row['time_us'][name]:7.2f}" for name in BOUNDS)
    threads = row["threads"] or "default"
    verdict = "" if row["agrees"] else f"  DISAGREES: {row['error']}"
    share = row["recurrent_share"]
    return f"{row['name']:36}{threads:>8}{share:10.0%}{host_us:11.0f}{gains}{verdict}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    corpus = Path(__file__).resolve().parents[2] / "shared/corpus"
    parser.add_argument("--corpus", type=Path, default=corpus, help="has the trained models")
    parser.add_argument("--match", default="", help="only the models with this in their name")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 0], help="0 is the default")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.15, help="for each turn")
    parser.add_argument("--json", type=Path, help="also write the rows to this file")
    arguments = parser.parse_args()

    jobs = random_jobs()
    if arguments.corpus.is_dir():
        jobs = itertools.chain(trained_jobs(arguments.corpus), jobs)
    else:
        print(f"The trained models are left out: there is no corpus at {arguments.corpus}")
    print(f"Speed over ONNX Runtime {onnxruntime.__version__}, on {rondo.cpu_targets()[0]}")
    print(
        f"{'model':36}{'threads':>8}{'recurrent':>10}{'host us':>11}{'f32':>7}{'f16':>7}{'int8':>7}"
    )
    rows = []
    for job in jobs:
        for threads in arguments.threads if arguments.match in job.name else []:
            rows.append(measure(job, threads, arguments.rounds, arguments.seconds))
            print(line_of(rows[-1]), flush=True)
    if arguments.json:
        arguments.json.write_text(json.dumps({"rows": rows}, indent=1))
    return 0 if all(row["agrees"] for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
