"""The library leaves the process that calls it as it found it."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import ssmk_spark
from ssmk_spark import SSMKClassifier
from tests.helpers import SMALL_SETTINGS

CALLS_IN_THREADS = """
import sys, warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2, pyarrow, scipy.optimize, scipy.sparse.linalg, sklearn.cluster, sklearn.svm, threadpoolctl
from PIL import Image
from ssmk_spark import SSMKClassifier, load_model
from ssmk_spark.core.allocator import keep_freed_pages

def state():
    threads = [(library["filepath"], library["num_threads"]) for library in threadpoolctl.threadpool_info()]
    pools = sorted(threads), cv2.getNumThreads(), pyarrow.io_thread_count()
    return pools, list(warnings.filters), Image.MAX_IMAGE_PIXELS

files = sorted(Path(sys.argv[2]).glob("*/*"))
threadpoolctl.threadpool_limits(2)
before = state()
model = load_model(sys.argv[1])
with ThreadPoolExecutor(4) as pool:
    labels = list(pool.map(lambda file: model.predict([file])[0], files * 2))
SSMKClassifier("ssmk-paper", vocabulary_size=8).fit(files, labels[: len(files)])
assert state() == before, (state(), before)
assert keep_freed_pages.cache_info().currsize == 0
"""


@pytest.mark.slow
def test_threads_filters_and_pools_are_as_before(model, unseen):
    done = subprocess.run([sys.executable, "-c", CALLS_IN_THREADS, model, unseen], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_an_estimator_keeps_no_training_pixels(images):
    files = sorted(images.glob("*/*"))
    arrays = [np.asarray(Image.open(file)) for file in files]
    fitted = SSMKClassifier("ssmk-paper", settings=SMALL_SETTINGS).fit(arrays, [file.parent.name for file in files])
    assert len(pickle.dumps(fitted)) < sum(array.nbytes for array in arrays) / 10


def test_dir_lists_the_api():
    assert {"SSMKClassifier", "load_model", "ssmk_kernel"} <= set(dir(ssmk_spark))
    assert all(getattr(ssmk_spark, name) for name in dir(ssmk_spark))
