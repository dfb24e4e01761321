"""Table 4 and Figure 7 in small: 15 objectives on DTLZ2, and on generated images in CelebA's layout."""

import os
import statistics
import tempfile
from pathlib import Path

from benchmarks.common import parser, print_head, print_row, train
from tests.support.faces import write_celeba

METHODS = ("gmooar-u", "gmooar-hv")


def main(seeds: int, image_steps: int) -> None:
    specs = {
        "`dtlz2`": {"problem": {"kind": "dtlz2", "objectives": 15}},
        "generated images, EfficientNet-B4": {
            "problem": {"kind": "celeba", "tasks": "15"},
            "training": {"steps": image_steps, "batch_size": 32},
        },
    }
    print_head("15 objectives", "Method", "Steps", "Hypervolume: first snapshot", "test", "Seconds", "Over `gmooar-u`")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["GMOOAR_DATA"] = folder
        write_celeba(Path(folder), train=4096, validation=64, test=128)
        for name, spec in specs.items():
            tries = [[train(spec | {"method": {"kind": kind}, "seed": s}) for kind in METHODS] for s in range(seeds)]
            times = []
            for kind, runs in zip(METHODS, zip(*tries, strict=True), strict=True):
                first = statistics.median(snapshots[0].hypervolume for _, snapshots in runs)
                last = statistics.median(model.summary.test.hypervolume for model, _ in runs)
                times.append(statistics.median(model.summary.seconds for model, _ in runs))
                figures = [f"{first:.4g}", f"{last:.5g}", f"{times[-1]:.1f}", f"{times[-1] / times[0]:.2f}"]
                print_row([name, f"`{kind}`", runs[0][0].summary.steps, *figures])


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--image-steps", type=int, default=512)
    main(**vars(options.parse_args()))
