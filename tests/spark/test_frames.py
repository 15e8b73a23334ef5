import sys

import numpy as np
import pytest
from pyspark.sql import SparkSession

from ssmk_spark import InputError, load_gram, load_grids, load_model, predict_frame, word_grids_frame
from tests.helpers import ssmk

pytestmark = [pytest.mark.spark, pytest.mark.filterwarnings("ignore::FutureWarning")]


@pytest.fixture(scope="module")
def spark():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        builder = SparkSession.builder.master("local[2]").config("spark.ui.enabled", "false")
        session = builder.config("spark.driver.extraJavaOptions", "-XX:TieredStopAtLevel=1").getOrCreate()
        yield session
        session.stop()


def settings_of(spark):
    return spark.sql("SET").collect(), dict(spark.sparkContext.getConf().getAll())


def test_predictions_from_paths_and_from_bytes(spark, model, unseen):
    files = sorted(unseen.glob("*/*"))
    before = settings_of(spark)
    expected = load_model(model).decision_function(files).max(axis=1).tolist()
    paths = spark.createDataFrame(
        [(str(file), file.parent.name) for file in files] + [("/absent.png", None), (None, None)], ["path", "label"]
    )
    rows = predict_frame(paths, model).collect()
    assert [row.score for row in rows] == [*expected, None, None]
    assert [row.prediction for row in rows[:-2]] == load_model(model).predict(files).tolist()
    assert [row.error for row in rows[-3:]] == [None, "no such file", "no image"]
    from_bytes = predict_frame(spark.read.format("binaryFile").load(f"{unseen}/*"), load_model(model))
    assert [row.score for row in from_bytes.orderBy("path").collect()] == expected
    assert settings_of(spark) == before
    with pytest.raises(InputError, match="column 'label2'"):
        predict_frame(paths, model, "label2")


def test_word_grids_equal_the_stored_ones_and_go_back_into_gram(spark, grids, images, tmp_path):
    stored = load_grids(grids)
    frame = word_grids_frame(
        spark.createDataFrame([(name, str(images / name)) for name in stored.ids], ["id", "path"]), grids
    )
    for source in (frame, spark.read.parquet(str(grids / "grids"))):
        for row, grid in zip(source.orderBy("id").collect(), stored.grids, strict=True):
            assert np.array_equal(np.reshape(row.words, (row.height, row.width)), grid)
    frame.write.parquet(str(tmp_path / "written"))
    assert "36 x 36" in ssmk("gram", tmp_path / "written", "--against", grids, "--out", tmp_path / "gram")


def test_a_frames_grids_keep_their_kernel_and_their_vocabulary(spark, images, unseen, default_grids, tmp_path):
    files = sorted(images.glob("*/*"))
    rows = [(str(file), file.parent.name) for file in files] + [("/absent.png", "discs")]
    frame = word_grids_frame(spark.createDataFrame(rows, ["path", "label"]), default_grids)
    frame.write.partitionBy("channel").parquet(str(tmp_path / "written"))
    for name, source in (("ours", default_grids), ("frame", tmp_path / "written")):
        ssmk("gram", source, "--out", tmp_path / name)
    assert np.array_equal(load_gram(tmp_path / "ours").matrix, load_gram(tmp_path / "frame").matrix)
    assert "36 images, 1 skipped" in ssmk("train", tmp_path / "written", "--out", tmp_path / "model")
    assert load_model(tmp_path / "model").predict([unseen / "discs" / "00.png"]) == ["discs"]
    assert "learned from" in ssmk("evaluate", tmp_path / "written", "--out", tmp_path / "scores", status=2)
