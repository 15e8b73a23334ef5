"""Regenerate docs/performance.md: python -m benchmarks.performance IMAGES [--only PART ...]

Run it with nothing else running. IMAGES is any folder of photos; crops make up any that it lacks.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np

from benchmarks import peers
from benchmarks.commands import ssmk
from benchmarks.datasets import crops, manifest, photos
from benchmarks.pages import fill, machine, table
from ssmk_spark import SSMKClassifier, WordGridTransformer, dense_sift, load_grids, sift_at
from ssmk_spark.core.settings import KernelSettings
from ssmk_spark.core.threads import local_cores, one_thread
from ssmk_spark.core.words import ImageWords
from ssmk_spark.features.sampling import lattice
from ssmk_spark.kernels.kernel import Kernel, as_images, kernel_of
from ssmk_spark.store.presets import load_preset

PAGE = "performance.md"
PAPER = ("--preset", "ssmk-paper")
WHOLE_SET = 6599


def timed(work: Callable[[], object], repeats: int = 1) -> float:
    """The best wall-clock time."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def plain(neighbors: int = 4) -> Kernel:
    return Kernel(KernelSettings(neighbors=neighbors, normalize=False))


def peer_pair_seconds(
    kernel: Kernel, rows: Sequence[ImageWords], columns: Sequence[ImageWords]
) -> tuple[float, np.ndarray]:
    started = time.perf_counter()
    values = peers.rapidfuzz_kernel(kernel, rows, columns)
    return (time.perf_counter() - started) / values.size, values


class Bench:
    def __init__(self, folder: Path, work: Path) -> None:
        self.work, self._photos = work, photos(folder)

    def files(self, count: int) -> list[Path]:
        """Photos in a fixed random order."""
        files = [self._photos[index] for index in np.random.default_rng(0).permutation(len(self._photos))]
        extra = crops(files, count - len(files), self.work / "crops") if count > len(files) else []
        return (files + [path for path, *_ in extra])[:count]

    def listing(self, count: int) -> Path:
        return manifest(self.work / f"{count}.csv", [(file, file.parent.name) for file in self.files(count)])

    def words(self, count: int, preset: str = "ssmk-paper", **settings: object) -> list[ImageWords]:
        changes = {key.replace("_", ".", 1): value for key, value in settings.items()}
        transformer = WordGridTransformer(preset, settings=changes, n_jobs=-1).fit(self.files(300))
        return as_images(transformer.transform(self.files(count)))

    @cached_property
    def greys(self) -> list[np.ndarray]:
        return [cv2.imread(str(file), cv2.IMREAD_GRAYSCALE) for file in self.files(200)]

    def kernel(self) -> None:
        rng = np.random.default_rng(0)
        real = self.words(4096, descriptor_bin_sizes=5)
        blank = [
            as_images([np.zeros_like(image[0].words)])[0] if index % 2 else image
            for index, image in enumerate(real[:1024])
        ]
        default = kernel_of(load_preset("default").updated({"kernel.normalize": False}))

        def noise(words: int, side: int, count: int) -> list[ImageWords]:
            return as_images(rng.integers(0, words, (count, side, side)))

        cases = [
            ("100 words", plain(), real, 320),
            ("100 words", plain(), real[:512], 256),
            ("100 words", plain(), real[:64], 32),
            ("100 words", plain(), real[:2], 1),
            ("1,000 words", plain(), self.words(4096, descriptor_bin_sizes=5, vocabulary_size=1000), 512),
            ("4,000 words", plain(), self.words(1024, descriptor_bin_sizes=5, vocabulary_size=4000), 512),
            ("100 words, 8 neighbours", plain(8), real[:2048], 256),
            ("`default`: 5 channels, 1,000 words, pyramid", default, self.words(1024, "default"), 256),
            ("100 words, half of the images blank", plain(), blank, 256),
            ("Uniform random, 100 words, 35 x 35", plain(), noise(100, 35, 1024), 256),
            ("Uniform random, 2 words, 35 x 35", plain(), noise(2, 35, 1024), 512),
            ("Uniform random, 4,000 words, 35 x 35", plain(), noise(4000, 35, 1024), 512),
            ("Uniform random, 100 words, 8 x 8", plain(), noise(100, 8, 2048), 1024),
        ]
        rows = []
        with one_thread():
            for name, kernel, images, corner in cases:
                side = len(images) // 2
                peer, expected = peer_pair_seconds(kernel, images[:corner], images[side : side + corner])
                results = []
                own = timed(lambda: results.append(kernel.matrix(images[:side], images[side:])), 2) / side**2
                scale = 1 if kernel.settings.power == 1 else 256
                assert np.array_equal(results[0][:corner, :corner] * scale, expected), name
                rows.append(
                    [name, f"{side:,} x {side:,}", f"{own * 1e6:,.2f}", f"{peer * 1e6:,.1f}", f"{peer / own:.1f}x"]
                )
        fill(PAGE, "kernel", table(["Grids", "Block", "µs a pair", "RapidFuzz", "Ratio"], rows), machine())

    def query(self) -> None:
        files = self.files(5005)
        classifier = SSMKClassifier("ssmk-paper", C=10, n_jobs=-1).fit(files[:5000], np.arange(5000) % 2)
        classifier.save(self.work / "model")
        model, queries = SSMKClassifier.load(self.work / "model").model_, files[5000:]
        with one_thread():
            first = timed(lambda: model.predict(queries[:1]))
            own = timed(lambda: [model.predict([file]) for file in queries]) / len(queries)
            grids, images = model.references.read(), [model.vocabulary.words(file.read_bytes()) for file in queries]
            preparing = timed(lambda: grids.append(peers.rapidfuzz_prepare(plain(), grids)))
            prepared = grids.pop()
            match = [peers.rapidfuzz_prepare(plain(), [image]) for image in images]
            peer = timed(lambda: [peers.rapidfuzz_match(plain(), one, prepared, (1, 5000)) for one in match]) / len(
                queries
            )
        rows = [
            [
                "The first image after loading",
                f"{first:.2f}",
                f"{preparing + peer:.2f}",
                f"{(preparing + peer) / first:.1f}x",
            ],
            ["Each further image", f"{own:.2f}", f"{peer:.2f}", f"{peer / own:.1f}x"],
        ]
        command = ssmk(
            "predict",
            self.work / "model",
            manifest(self.work / "five.csv", [[q] for q in queries], ["path"]),
            "--out",
            self.work / "five.parquet",
        )
        helping = timed(lambda: subprocess.run([sys.executable, "-m", "ssmk_spark", "--help"], capture_output=True), 5)
        more = f"The whole command `ssmk predict` takes {command.seconds:.1f} s for five images, "
        more += f"and `ssmk --help` {helping:.2f} s."
        fill(PAGE, "query", table(["One image against 5,000", "Seconds", "RapidFuzz", "Ratio"], rows), more)

    def sift(self) -> None:
        rng, vlfeat = np.random.default_rng(0), peers.vlfeat_dense_sift()
        large = [cv2.resize(grey, (2000, 1500), interpolation=cv2.INTER_CUBIC) for grey in self.greys[:4]]
        points = {grey.shape: rng.integers(0, grey.shape, (1000, 2)) for grey in self.greys}
        opencv = ("OpenCV", lambda grey: peers.opencv_sift(grey, lattice(grey.shape, 7), 5))
        dense = [*([("VLFeat", lambda grey: vlfeat(grey, 7, 5))] if vlfeat else []), opencv]
        scattered = ("OpenCV", lambda grey: peers.opencv_sift(grey, points[grey.shape], 5))
        cases = [
            *(("`dense_sift`, the photos", self.greys, dense_sift, peer) for peer in dense),
            ("`dense_sift`, 2,000 x 1,500 px", large, dense_sift, dense[0]),
            (
                "`sift_at`, 1,000 scattered points",
                self.greys,
                lambda grey: sift_at(grey, points[grey.shape]),
                scattered,
            ),
        ]
        rows = []
        with one_thread():
            for name, images, ours, (peer_name, theirs) in cases:
                own, peer = (
                    timed(lambda: [work(image) is None for image in images], 3) / len(images) for work in (ours, theirs)
                )
                rows.append([name, f"{own * 1e3:.2f}", f"{peer_name} {peer * 1e3:.2f}", f"{peer / own:.1f}x"])
        fill(PAGE, "sift", table(["Step 7, bins of 5 px", "ms an image", "Peer", "Ratio"], rows))

    def commands(self) -> None:
        listing, cores, runs = self.listing(WHOLE_SET), local_cores(), {}
        for count in (1, cores):
            out = self.work / f"cores-{count}"
            runs[count] = [
                ssmk("grids", listing, "--out", out, *PAPER, cores=count),
                ssmk("gram", out, "--out", out, *PAPER, cores=count),
            ]
        grids, gram = runs[cores]
        pool = timed(lambda: peers.opencv_word_grids(self.files(WHOLE_SET), cores))
        images = as_images(load_grids(out).grids)
        some = [images[index] for index in np.random.default_rng(0).permutation(len(images))[:768]]
        with one_thread():
            rapidfuzz = peer_pair_seconds(plain(), some[:384], some[384:])[0] * WHOLE_SET * (WHOLE_SET + 1) / 2 / cores

        def working(run, *names: str) -> float:
            return sum(seconds for name, (seconds, _) in run.stages.items() if name in names)

        rows = [
            [
                f"`ssmk {name}`, {part}",
                f"{own:.1f}",
                f"{peer:,.1f}",
                f"{peer / own:.1f}x",
                f"{stage}: {working(single, stage) / working(run, stage):.2f}x",
            ]
            for name, part, own, peer, single, run, stage in (
                (
                    "grids",
                    "less Spark's start",
                    grids.seconds - grids.spark_start,
                    pool,
                    runs[1][0],
                    grids,
                    "Describe images",
                ),
                ("gram", "the whole command", gram.seconds, rapidfuzz, runs[1][1], gram, "Gram blocks"),
            )
        ]
        fill(
            PAGE,
            "commands",
            table([f"{WHOLE_SET:,} images", "Seconds", "Peer", "Ratio", f"{cores} cores against 1"], rows),
        )

    def growth(self) -> None:
        sizes, runs = (1000, 3000, 10_000), []
        for size in sizes:
            runs.append(ssmk("train", self.listing(size), "--out", self.work / f"train-{size}", *PAPER))
        rows = [
            [name, *(f"{run.stages[name][0]:.1f} s" for run in runs), f"{peak.driver:.2f}", f"{peak.worker:.2f}"]
            for name, (_, peak) in runs[-1].stages.items()
        ]
        rows.append(
            [
                "The whole command",
                *(f"{run.seconds:.1f} s" for run in runs),
                f"{runs[-1].peak.driver:.2f}",
                f"{runs[-1].peak.worker:.2f}",
            ]
        )
        fill(
            PAGE,
            "growth",
            table(["`ssmk train`", *(f"{size:,} images" for size in sizes), "Driver, GB", "Largest task, GB"], rows),
        )

    def memory(self) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        real = [image[0].words for image in self.words(4000)]
        mosaics = [
            np.resize(np.vstack([np.resize(grid, (30, 150)) for grid in real[index : index + 5]]), (150, 150))
            for index in range(0, 2200, 5)
        ]
        # Blank images differ in size or in one word, so that none is a copy of another.
        blanks = [
            np.pad([[index % 100]], ((index % 35, 35 - index % 35), (index // 35 % 40, 40 - index // 35 % 40)))
            for index in range(3300)
        ]
        rows = []
        for name, grids in (
            ("3,300 photos and 3,300 blank images", real[:3300] + blanks),
            ("440 grids of 150 x 150", mosaics),
        ):
            columns = {
                "id": [str(index) for index in range(len(grids))],
                "words": [grid.ravel().astype(np.int32) for grid in grids],
            }
            columns |= {"height": [len(grid) for grid in grids], "width": [grid.shape[1] for grid in grids]}
            pq.write_table(pa.table(columns), self.work / "hard.parquet")
            run = ssmk("gram", self.work / "hard.parquet", "--out", self.work / "hard")
            shutil.rmtree(self.work / "hard")
            rows.append([name, f"{run.seconds:.1f}", f"{run.peak.worker:.2f}"])
        fill(PAGE, "memory", table(["`ssmk gram` on", "Seconds", "Largest task, GB"], rows))


def main() -> None:
    parts = ["kernel", "query", "sift", "commands", "growth", "memory"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="ssmk-benchmarks-") as work:
        bench = Bench(arguments.images, Path(work))
        for part in arguments.only:
            getattr(bench, part)()


if __name__ == "__main__":
    main()
