"""Train with the default settings, and set each balanced test accuracy beside the paper's Table III.

Run: python benchmarks/training_accuracy.py [--data FOLDER] [--out FOLDER] [TASK:MODEL:SEED ...]
"""

import argparse
import time
from pathlib import Path

from snn_tsa import train

TABLE_III = {
    "synthetic": {"paper-1L": 98.3, "paper-2L": 95.6, "paper-3L": 93.3},
    "adl": {"paper-1L": 51.6, "paper-2L": 51.7, "paper-3L": 50.0},
}
RUNS = [f"adl:leaky:{seed}" for seed in range(3)] + [f"synthetic:{name}:0" for name in TABLE_III["synthetic"]]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("runs", nargs="*", default=RUNS)
parser.add_argument("--data", help="The ADL text files, in place of a download.")
parser.add_argument("--out", type=Path, help="A folder for the trained networks.")
arguments = parser.parse_args()

print(f"{'run':22}{'best epoch':>12}{'validation':>12}{'test':>7}{'paper':>7}{'CPU s':>7}")
for run in arguments.runs:
    task, model, seed = run.split(":")
    out = arguments.out and arguments.out / f"{task}-{model}-{seed}.h5"
    began = time.process_time()
    report = train(task, model=model, seed=int(seed), data=arguments.data, out=out, progress=False).report
    print(
        f"{run:22}{report['best_epoch']:5} of {len(report['history']):3}"
        f"{100 * report['validation_balanced_accuracy']:12.1f}{100 * report['test_balanced_accuracy']:7.1f}"
        f"{TABLE_III[task].get(model, max(TABLE_III[task].values())):7.1f}{time.process_time() - began:7.0f}",
        flush=True,
    )
