"""Times rondo, oneDNN, ONNX Runtime and PyTorch on a suite, and checks that their results agree.

Each contender and thread count is a process of its own, which is stopped while another is timed, so
that no idle thread spins. They take turns for some rounds, and the least time counts. A row's peer
is the fastest one on that many threads or fewer.
"""

import argparse
import json
import math
import os
import signal
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

Record = dict[str, Any]

BENCH = Path(__file__).resolve().parent
PEERS = {"f32": ["onednn", "onnxruntime", "torch"], "bf16": ["onednn"]}
# With int8 weights, rondo meets the f32 peers and this one, which has only an LSTM.
INT8_PEER = "onnxruntime_int8"
PEERS["int8"] = [*PEERS["f32"], INT8_PEER]
NARROWEST_INT8 = 64
# Relative L2 difference from rondo. The peers' own errors are within it too.
TOLERANCE = {"f32": 3e-5, "bf16": 5e-2, "int8": 2e-2}
# ONNX Runtime has no such switch.
AVX2_ONLY = {
    "RONDO_CPU_TARGET": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


class WorkerError(Exception):
    pass


class Worker:
    """cpu/worker.h gives the protocol."""

    def __init__(self, name: str, threads: int, options: argparse.Namespace) -> None:
        self.name, self.threads = name, threads
        if name in ("rondo", "onednn"):
            command = [options.build / f"bench_cpu_{name}", "--threads", str(threads)]
            command += ["--weights", "int8"] * (options.precision == "int8")
        else:
            command = [sys.executable, BENCH / "cpu" / "python_worker.py", name, str(threads)]
        environment = os.environ | {"OMP_NUM_THREADS": str(threads), "OPENBLAS_NUM_THREADS": "1"}
        if options.avx2:
            environment |= AVX2_ONLY
        try:
            self.process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, env=environment
            )
        except OSError as error:
            raise WorkerError(f"cannot start {command[0]}: {error.strerror}") from error

    def ask(self, **request: Any) -> Record:
        assert self.process.stdin and self.process.stdout
        self.process.send_signal(signal.SIGCONT)
        try:
            self.process.stdin.write(json.dumps(request).encode() + b"\n")
            reply: Record = json.loads(self.process.stdout.readline())
        except (BrokenPipeError, json.JSONDecodeError) as error:
            self.close()
            raise WorkerError(f"its process ended with status {self.process.returncode}") from error
        self.process.send_signal(signal.SIGSTOP)
        if "error" in reply:
            raise WorkerError(reply["error"])
        return reply

    def close(self) -> None:
        self.process.kill()
        self.process.wait()


def largest_difference(ours: Path, theirs: Path) -> float:
    """Over the tensors in `theirs`; infinite if one holds a NaN."""
    differences = []
    for file in theirs.glob("*.npy"):
        a, b = (np.load(folder / file.name).astype(np.float64) for folder in (ours, theirs))
        differences.append(float(np.linalg.norm(a - b) / np.linalg.norm(b)))
    return max(differences) if all(map(math.isfinite, differences)) else math.inf


def measure_row(
    index: int, row: Record, workers: list[Worker], options: argparse.Namespace
) -> list[Record]:
    """One record for each thread count. The first worker is rondo's, and supplies the data."""
    records: dict[int, Record] = {
        threads: row | {"threads": threads, "times_us": {}, "differences": {}, "failures": {}}
        for threads in options.threads
    }
    running = []
    with tempfile.TemporaryDirectory() as scratch:
        inputs = Path(scratch) / f"rondo{workers[0].threads}"
        for worker in workers:
            if worker.name == "onnxruntime" and row["pass"] == "train":
                continue
            if worker.name == INT8_PEER and row["cell"] != "lstm":
                continue
            record = records[worker.threads]
            folder = Path(scratch) / f"{worker.name}{worker.threads}"
            folder.mkdir()
            try:
                record |= worker.ask(load=index, row=row, inputs=str(inputs), folder=str(folder))
            except WorkerError as error:
                record["failures"][worker.name] = str(error)
                if folder == inputs:
                    return [record]
                continue
            running.append(worker)
            if folder != inputs:
                difference = largest_difference(inputs, folder)
                record["differences"][worker.name] = min(difference, sys.float_info.max)
                # That peer saturates on AVX2, so its difference is only recorded.
                if difference > TOLERANCE[options.precision] and worker.name != INT8_PEER:
                    record["failures"][worker.name] = f"differs from rondo by {difference:.1e}"

    for _ in range(options.rounds):
        for worker in running:
            record = records[worker.threads]
            try:
                reply = worker.ask(time=options.budget_ms / 1000)
            except WorkerError as error:
                record["failures"][worker.name] = str(error)
                continue
            times = record["times_us"]
            times[worker.name] = min(times.get(worker.name, math.inf), reply["time_us"])
            if "floor_us" in reply:
                record["floor_us"] = min(record.get("floor_us", math.inf), reply["floor_us"])

    peers: list[tuple[float, str]] = []
    int8_us = math.inf
    for record in records.values():
        times = record["times_us"]
        peers += [
            (time_us, name) for name, time_us in times.items() if name not in ("rondo", INT8_PEER)
        ]
        if INT8_PEER in times and "rondo" in times:
            int8_us = min(int8_us, times[INT8_PEER])
            record["over_int8"] = int8_us / times["rondo"]
        if peers and "rondo" in times:
            record["peer_us"], record["peer"] = min(peers)
            record["speedup"] = record["peer_us"] / times["rondo"]
    return list(records.values())


def print_record(record: Record, names: list[str]) -> None:
    times = record["times_us"]
    line = f"{record['name']:<18} {record['pass']:<5} {record['threads']:>3}"
    line += "".join(f" {times[name]:11.1f}" if name in times else f" {'-':>11}" for name in names)
    line += f" {record['speedup']:7.2f}" if "speedup" in record else f" {'-':>7}"
    if "over_int8" in record:
        line += f" {record['over_int8']:7.2f}"
    if "floor_us" in record and "rondo" in times:
        line += f" {times['rondo'] / record['floor_us']:7.2f}"
    line += "".join(f"  FAILED {name}: {why}" for name, why in record["failures"].items())
    print(line, flush=True)


def summarize(records: list[Record]) -> list[Record]:
    groups = defaultdict(list)
    for record in records:
        if "speedup" in record and not record["failures"]:
            for label in (record["pass"], "all"):
                groups[record["threads"], label].append(record["speedup"])
            if "over_int8" in record:
                groups[record["threads"], "over int8"].append(record["over_int8"])
    return [
        {
            "threads": threads,
            "pass": label,
            "rows": len(group),
            "speedup": statistics.geometric_mean(group),
            "median": statistics.median(group),
            "lowest": min(group),
        }
        for (threads, label), group in sorted(groups.items())
    ]


def start_workers(
    options: argparse.Namespace, stack: ExitStack, report: Record
) -> tuple[list[Worker], list[Record]]:
    """Returns the workers that answer and the suite's rows, and notes the others in `report`."""
    workers: list[Worker] = []
    rows: list[Record] = []
    for name in ["rondo", *options.peers]:
        try:
            own = []
            for threads in options.threads:
                own.append(Worker(name, threads, options))
                stack.callback(own[-1].close)
            for worker in own:
                reply = worker.ask(
                    list=str(options.suite),
                    match=options.match,
                    precision=options.precision.replace("int8", "f32"),
                )
        except WorkerError as error:
            if name == "rondo":
                raise
            report["missing"][name] = str(error)
            continue
        workers += own
        rows = reply.get("rows", rows)
        report["versions"][name] = reply["version"]
    return workers, rows


def parse_options() -> argparse.Namespace:
    def words(text: str) -> list[str]:
        return text.split(",")

    def counts(text: str) -> list[int]:
        return sorted({int(word) for word in words(text)})

    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--suite", type=Path, default=BENCH / "cpu_suite.tsv")
    add("--match", type=words, default=[], help='only rows whose "NAME PASS" holds one of these')
    add("--threads", type=counts, default=[1, 2], help="default: 1,2")
    add(
        "--precision",
        choices=PEERS,
        default="f32",
        help="bf16 is compared with oneDNN's alone; int8 stands for rondo's weights, on the "
        "inference rows of hidden 64 and up",
    )
    add("--peers", type=words, help="default: onednn,onnxruntime,torch")
    add("--avx2", action="store_true", help="hold all but ONNX Runtime to AVX2")
    add("--rounds", type=int, default=7)
    add("--budget-ms", type=float, default=25, help="for each contender, row and round")
    add("--build", type=Path, default=BENCH.parent / "build", help="where bench_cpu_rondo is")
    add("--json", type=Path, help="write the results here")
    options = parser.parse_args()
    known = PEERS[options.precision]
    options.peers = options.peers or known
    if not set(options.peers) <= set(known):
        parser.error(f"the peers for {options.precision} are {', '.join(known)}")
    if options.threads[0] < 1 or options.rounds < 1:
        parser.error("--threads and --rounds need numbers above 0")
    return options


def main() -> int:
    options = parse_options()
    report: Record = {"benchmark": "cpu", "versions": {}, "missing": {}, "rows": []}
    with ExitStack() as stack:
        try:
            workers, rows = start_workers(options, stack, report)
        except WorkerError as error:
            print(f"error: {error}", file=sys.stderr)
            return 2
        print(", ".join(f"{name} {version}" for name, version in report["versions"].items()))
        names = list(report["versions"])
        heading = "".join(f" {name:>11}" for name in names)
        last = "x int8" if options.precision == "int8" else "x floor"
        print(f"{'microseconds':<20} threads{heading} speedup {last}")
        for index, row in enumerate(rows):
            if options.precision == "int8" and (
                row["pass"] == "train" or row["hidden"] < NARROWEST_INT8
            ):
                continue
            for record in measure_row(index, row, workers, options):
                print_record(record, names)
                report["rows"].append(record)
            report["summary"] = summarize(report["rows"])
            if options.json:
                options.json.write_text(json.dumps(report, indent=1) + "\n")

    for group in report["summary"]:
        print(
            f"{group['threads']} thread(s), {group['pass']:<5}: geometric mean "
            f"{group['speedup']:.2f} over {group['rows']} rows, median {group['median']:.2f}, "
            f"lowest {group['lowest']:.2f}"
        )
    for name, reason in report["missing"].items():
        print(f"MISSING PEER {name}: {reason}")
    return int(any(record["failures"] for record in report["rows"]))


if __name__ == "__main__":
    sys.exit(main())
