"""The peer that needs no ssmk: a linear probe on a pretrained network.

python -m benchmarks.probe MANIFEST.csv [--network NAME]

It learns from the rows whose `split` is `train`, and prints its accuracy on the rest and its seconds as JSON. The clock
starts once the network is an ONNX file. It imports nothing of ssmk's, so it can have an environment to itself:
pip install torch transformers onnx onnxruntime scikit-learn pillow
"""

import argparse
import csv
import json
import multiprocessing
import os
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat
from pathlib import Path

import numpy as np
from PIL import Image

INPUT_SIZE = (224, 224)
IMAGENET_MEAN = (123.675, 116.28, 103.53)  # in levels of 0 to 255
IMAGENET_DEVIATION = (58.395, 57.12, 57.375)
C_CANDIDATES = (10, 100, 1000)
FOLDS = 3


def write_onnx(hub_name: str, file: Path) -> None:
    """A graph from pixels, (height, width, 3) uint8, to the pooled vector."""
    import torch
    import transformers

    class Encoder(torch.nn.Module):
        def __init__(self, backbone: torch.nn.Module) -> None:
            super().__init__()
            self.backbone = backbone

        def forward(self, rgb: torch.Tensor) -> torch.Tensor:
            standardised = (rgb.float() - torch.tensor(IMAGENET_MEAN)) / torch.tensor(IMAGENET_DEVIATION)
            output = self.backbone(standardised.permute(2, 0, 1).unsqueeze(0)).last_hidden_state[0]
            if output.dim() == 3:  # a convolutional network's (channels, height, width)
                pooled = output.flatten(1).mean(dim=1).unsqueeze(0)
            else:  # a transformer's (tokens, channels), of which the first stands for the whole image
                pooled = torch.stack([output[0], output[1:].mean(dim=0)])
            return (pooled / pooled.norm(dim=1, keepdim=True)).flatten()

    encoder = Encoder(transformers.AutoModel.from_pretrained(hub_name, attn_implementation="eager")).eval()
    example = torch.zeros((*INPUT_SIZE, 3), dtype=torch.uint8)
    torch.onnx.export(encoder, (example,), file, input_names=["rgb"], dynamo=False)


def encode_share(onnx_file: Path, files: Sequence[Path]) -> np.ndarray:
    """One core's work: (files, dimensions)."""
    import onnxruntime

    single_threaded = onnxruntime.SessionOptions()
    single_threaded.intra_op_num_threads = 1
    runtime = onnxruntime.InferenceSession(onnx_file, single_threaded)
    vectors = []
    for file in files:
        with Image.open(file) as photo:
            rgb = np.asarray(photo.convert("RGB").resize(INPUT_SIZE, Image.Resampling.BICUBIC))
        vectors += runtime.run(None, {"rgb": rgb})
    return np.stack(vectors)


def new_processes(count: int) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))


def probe_accuracy(onnx_file: Path, listing: Path) -> float:
    with listing.open(encoding="utf-8", newline="") as text:
        records = list(csv.DictReader(text))
    cores = min(len(os.sched_getaffinity(0)), len(records))
    # Dealt out in turn, the shares cost the same however the manifest is sorted.
    shares = [records[core::cores] for core in range(cores)]
    files = [[listing.parent / record["path"] for record in share] for share in shares]
    with new_processes(cores) as processes:
        pending = processes.map(encode_share, repeat(onnx_file), files)
        from sklearn import linear_model, model_selection  # only now, so that the workers do not wait for it

        encoded = list(pending)
    vectors = np.empty((len(records), encoded[0].shape[1]), np.float32)
    for core, share in enumerate(encoded):
        vectors[core::cores] = share

    classes = np.array([record["label"] for record in records])
    held_out = np.array([record["split"] != "train" for record in records])
    regression = linear_model.LogisticRegression(max_iter=500)
    tuned = model_selection.GridSearchCV(regression, {"C": C_CANDIDATES}, cv=FOLDS)
    tuned.fit(vectors[~held_out], classes[~held_out])
    return float(np.mean(tuned.predict(vectors[held_out]) == classes[held_out]))


def main() -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before ONNX Runtime is imported, here or in a worker
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("manifest", type=Path, help="a CSV file with the columns path, label and split")
    parser.add_argument("--network", default="microsoft/resnet-18", help="a Hugging Face name or folder")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="ssmk-probe-") as work:
        onnx_file = Path(work, "network.onnx")
        # In a process of its own, torch leaves neither threads nor ready imports to the timed part.
        with new_processes(1) as exporter:
            exporter.submit(write_onnx, arguments.network, onnx_file).result()
        started = time.perf_counter()
        accuracy = probe_accuracy(onnx_file, arguments.manifest)
        print(json.dumps({"accuracy": accuracy, "seconds": time.perf_counter() - started}))


if __name__ == "__main__":
    main()
