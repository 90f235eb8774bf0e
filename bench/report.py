"""Turns the JSON of bench_gpu and compare_cpu.py into Markdown tables and SVG charts."""

import argparse
import json
import math
from pathlib import Path
from typing import Any

Record = dict[str, Any]

PRECISION_COLOURS = {"f32": "#1f4e79", "tf32": "#5b9bd5", "f16": "#d9730d", "bf16": "#f2b880"}
PASS_TITLES = {"infer": "Inference", "train": "Training"}


def print_table(heading: list[str], lines: list[list[str]]) -> None:
    rule = ["---"] + ["---:"] * (len(heading) - 1)
    for cells in (heading, rule, *lines):
        print("| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |")
    print()


def microseconds(value: float) -> str:
    return f"{value:.1f}" if value < 100 else f"{value:,.0f}"


def by_row(rows: list[Record], column: str) -> dict[tuple[str, str], dict[Any, Record]]:
    table: dict[tuple[str, str], dict[Any, Record]] = {}
    for row in rows:
        table.setdefault((row["pass"], row["name"]), {})[row[column]] = row
    return table


def is_sound(row: Record) -> bool:
    """A time counts only where the results were right."""
    return "speedup" in row and not row.get("failure") and not row.get("failures")


def print_gpu_tables(report: Record) -> None:
    precisions = list(dict.fromkeys(row["precision"] for row in report["rows"]))

    def times(row: Record) -> str:
        ours, theirs = (microseconds(row[side]["time_us"]) for side in ("rondo", "peer"))
        return f"{ours} / {theirs} = **{row['speedup']:.2f}**"

    print("Microseconds of rondo / of its peer = speed-up:\n")
    lines = [
        [f"{name} {stage}"]
        + [times(row) if is_sound(row := runs.get(p, {})) else "failed" for p in precisions]
        for (stage, name), runs in by_row(report["rows"], "precision").items()
    ]
    print_table(["row", *precisions], lines)
    print_table(
        ["peer", "pass", "precision", "rows", "geometric mean", "lowest"],
        [
            [g["peer"], g["pass"], g["precision"], str(g["rows"])]
            + [f"{g[key]:.2f}" for key in ("speedup", "lowest")]
            for g in report["summary"]
        ],
    )


def print_cpu_tables(report: Record) -> None:
    counts = list(dict.fromkeys(row["threads"] for row in report["rows"]))

    def cells(row: Record) -> list[str]:
        if not is_sound(row):
            return ["failed", "", "", ""]
        time_us = row["times_us"]["rondo"]
        return [
            microseconds(time_us),
            f"{microseconds(row['peer_us'])} {row['peer']}",
            f"**{row['speedup']:.2f}**",
            f"{time_us / row['floor_us']:.2f}" if "floor_us" in row else "",
        ]

    columns = ("rondo µs on {}", "best peer", "speed-up", "over floor")
    print_table(
        ["row", *(column.format(count) for count in counts for column in columns)],
        [
            [f"{name} {stage}", *(cell for count in counts for cell in cells(runs.get(count, {})))]
            for (stage, name), runs in by_row(report["rows"], "threads").items()
        ],
    )
    print_table(
        ["pass", "threads", "rows", "geometric mean", "lowest"],
        [
            [g["pass"], str(g["threads"]), str(g["rows"])]
            + [f"{g[key]:.2f}" for key in ("speedup", "lowest")]
            for g in report["summary"]
        ],
    )
    for name, reason in report["missing"].items():
        print(f"Not measured: {name} ({reason})")


def draw_chart(report: Record, figure: Any) -> None:
    table = by_row(report["rows"], "precision")
    stages = list(dict.fromkeys(stage for stage, _ in table))
    names = {stage: [name for s, name in table if s == stage] for stage in stages}
    figure.set_size_inches(11, 4.4)
    widths = [len(names[stage]) for stage in stages]
    panels = figure.subplots(1, len(stages), sharey=True, squeeze=False, width_ratios=widths)[0]
    for stage, axes in zip(stages, panels, strict=True):
        means = {g["precision"]: g["speedup"] for g in report["summary"] if g["pass"] == stage}
        precisions = [precision for precision in PRECISION_COLOURS if precision in means]
        for place, precision in enumerate(precisions):
            runs = [table[stage, name].get(precision, {}) for name in names[stage]]
            width = 0.84 / len(precisions)
            axes.bar(
                [i - 0.42 + (place + 0.5) * width for i in range(len(runs))],
                [run["speedup"] if is_sound(run) else 0 for run in runs],
                width,
                color=PRECISION_COLOURS[precision],
                label=f"{precision} {means[precision]:.1f}\N{MULTIPLICATION SIGN}",
            )
        axes.axhline(1, color="black", linewidth=0.8)
        axes.set_xticks(range(len(names[stage])), names[stage], rotation=45, ha="right", size=8)
        axes.set_title(PASS_TITLES[stage], loc="left")
        axes.legend(title="geometric mean", loc="upper left", ncols=2, frameon=False, fontsize=9)
        axes.spines[["top", "right"]].set_visible(False)
        axes.margins(x=0.01, y=0.4)
    panels[0].set_ylabel("cuDNN's best time over rondo's")
    figure.suptitle(f"Speed-up over cuDNN on {report['rows'][0]['card']}")


def draw_heat_map(report: Record, figure: Any) -> None:
    rows = report["rows"]
    hiddens, batches = (sorted({row[key] for row in rows}) for key in ("hidden", "batch"))
    precisions = list(dict.fromkeys(row["precision"] for row in rows))
    figure.set_size_inches(5 * len(precisions), 4.4)
    panels = figure.subplots(1, len(precisions), squeeze=False)[0]
    for precision, axes in zip(precisions, panels, strict=True):
        octaves = [[math.nan] * len(batches) for _ in hiddens]
        for row in rows:
            if row["precision"] != precision:
                continue
            y, x = hiddens.index(row["hidden"]), batches.index(row["batch"])
            if is_sound(row):
                octaves[y][x] = math.log2(row["speedup"])
            label = f"{row['speedup']:.2f}" if is_sound(row) else "failed"
            colour = "white" if abs(octaves[y][x]) > 2 else "black"
            axes.text(x, y, label, ha="center", va="center", color=colour, size=9)
        axes.pcolormesh(
            range(len(batches)), range(len(hiddens)), octaves, cmap="RdBu", vmin=-3.5, vmax=3.5
        )
        axes.set_xticks(range(len(batches)), batches)
        axes.set_yticks(range(len(hiddens)), hiddens)
        axes.set(xlabel="batch", ylabel="hidden", title=precision)
    figure.suptitle(f"cuDNN's best time over rondo's on {rows[0]['card']}")


def main() -> None:
    drawings = {"chart": draw_chart, "heat-map": draw_heat_map}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["tables", *drawings], help="heat-map: of bench_gpu --grid")
    parser.add_argument("json", type=Path)
    parser.add_argument("-o", "--output", type=Path, help="the picture, such as chart.svg")
    options = parser.parse_args()
    try:
        report = json.loads(options.json.read_bytes())
    except (OSError, ValueError) as error:
        parser.error(f"cannot read {options.json}: {error}")
    kinds = ("gpu", "cpu") if options.what == "tables" else ("gpu",)
    if not isinstance(report, dict) or report.get("benchmark") not in kinds or not report["rows"]:
        parser.error(f"{options.json} holds no rows of the {' or '.join(kinds)} comparison")
    if options.what == "tables":
        (print_gpu_tables if report["benchmark"] == "gpu" else print_cpu_tables)(report)
        return
    if not options.output:
        parser.error("a picture needs --output")

    import matplotlib
    from matplotlib.figure import Figure

    # The same data then gives the same file.
    matplotlib.rcParams.update({"svg.hashsalt": "rondo", "svg.fonttype": "none"})
    figure = Figure(layout="constrained")
    drawings[options.what](report, figure)
    figure.savefig(options.output, metadata={"Date": None})


if __name__ == "__main__":
    main()
