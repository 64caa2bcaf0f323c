"""Measure pipefit's training speed and memory beside PyTorch's, on two GPUs or else two cores.

Every round runs each case once, so a change in the machine's load falls on all cases alike. Speeds
are medians, over the rounds, of each run's median step.
"""

import argparse
import json
from dataclasses import asdict
from pathlib import Path

from benchmarks.cases import all_cases, cases_matching
from benchmarks.growth import growth_table
from benchmarks.plots import write_plots
from benchmarks.readings import measure_rounds, use_two_devices
from benchmarks.scaling import scaling_table
from benchmarks.summary import summarise, table


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="runs of each case (%(default)s)")
    parser.add_argument("--steps", type=int, default=5, help="timed steps a run (%(default)s)")
    parser.add_argument("--only", action="append", metavar="TEXT", help="cases named with TEXT")
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    parser.add_argument("--out", type=Path, metavar="DIR", help="also write JSON and plots there")
    parser.add_argument("--scaling", action="store_true", help="only simulate 8 to 512 GPUs")
    parser.add_argument("--growth", action="store_true", help="only make jobs ten times larger")
    parser.add_argument("--distillation", action="store_true", help="only distil Fashion-MNIST")
    args = parser.parse_args()
    if min(args.rounds, args.steps) < 1:
        parser.error("--rounds and --steps must be at least 1")
    if args.distillation:
        from benchmarks.distillation import distillation_table

        print(distillation_table())
        return
    if args.scaling or args.growth:
        print(scaling_table() if args.scaling else growth_table())
        return
    if args.out:
        try:
            args.out.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            parser.error(f"--out: {error}")
    gpus = use_two_devices()
    cases = cases_matching(all_cases(gpus), args.only or [""])
    if not cases:
        parser.error(f"no case matches. The cases: {'; '.join(c.name for c in all_cases(gpus))}")

    rounds = measure_rounds(cases, args.rounds, args.steps, gpus)
    summaries = [summarise(case, rounds) for case in cases]
    limit = max(each.limit for each in rounds)
    results = {"rounds": args.rounds, "steps": args.steps, "gpus": gpus, "limit_flops": limit}
    text = json.dumps(results | {"cases": [asdict(summary) for summary in summaries]})
    print(text if args.json else f"{table(summaries)}\nThe limit is {limit / 1e9:.0f} GFLOP/s.")
    if args.out:
        (args.out / "results.json").write_text(text + "\n")
        write_plots(summaries, args.out)


if __name__ == "__main__":
    main()
