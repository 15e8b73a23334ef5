import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from pyspark.ml import Pipeline
from pyspark.ml.evaluation import MulticlassClassificationEvaluator
from pyspark.ml.feature import IndexToString, StringIndexer
from pyspark.ml.tuning import CrossValidator, CrossValidatorModel, ParamGridBuilder

from ssmk_spark import InputError, load_model, similar_frame
from ssmk_spark.ml import SSMKClassificationModel, SSMKClassifier
from ssmk_spark.spark.connect_runner import ConnectRunner
from ssmk_spark.spark.runner import SparkRunner
from ssmk_spark.spark.session import is_connect
from tests.helpers import SMALL_SETTINGS, sets, ssmk, write_images
from tests.spark.processes import wait_until

pytestmark = [pytest.mark.spark, pytest.mark.filterwarnings("ignore::FutureWarning")]


def small(**params):
    return SSMKClassifier(preset="ssmk-paper", settings=SMALL_SETTINGS, **params)


def photos(spark, folder):
    files = spark.read.format("binaryFile").load(f"{folder}/*")
    return files.selectExpr("path", "content", "element_at(split(path, '/'), -2) AS kind")


def test_a_fit_on_bytes_is_ssmk_trains_model_and_saves(spark, images, unseen, model, tmp_path):
    before, expected = spark.sql("SET").collect(), load_model(model)
    # In a folder, `test` would be held out and `_old` hidden.
    frame = photos(spark, images).selectExpr("replace(path, '/strokes/', '/test/_old/') AS path", "content", "kind")
    fitted = small(labelCol="kind", workDir=str(tmp_path / "work")).fit(frame)
    assert fitted.model.key == expected.key
    assert not list((tmp_path / "work").glob("*"))
    assert spark.sql("SET").collect() == before

    fitted.save(str(tmp_path / "saved"))
    fitted.setPredictionCol("guess").write().overwrite().save(str(tmp_path / "saved"))
    loaded = SSMKClassificationModel.load(str(tmp_path / "saved"))
    rows = loaded.transform(photos(spark, unseen)).collect()
    decisions = expected.decide([bytes(row.content) for row in rows])
    assert [row.guess for row in rows] == decisions.labels.tolist()
    assert np.array_equal([row.probability.toArray() for row in rows], decisions.probabilities)
    assert np.array_equal([row.rawPrediction.toArray() for row in rows], decisions.values)

    # The training images are known by their own paths, and not by their copies in the work folder.
    matches = similar_frame(frame.coalesce(1), loaded.model, top=1).collect()
    assert len(matches) == 36
    assert all(row.match != row.path for row in matches)


def test_a_cross_validated_pipeline_saves_and_loads(spark, images, unseen, tmp_path):
    classifier = small()
    pipeline = Pipeline(
        stages=[StringIndexer(inputCol="kind", outputCol="label", stringOrderType="alphabetDesc"), classifier]
    )
    grid = ParamGridBuilder().addGrid(classifier.vocabularySize, [2, 24]).build()
    evaluator = MulticlassClassificationEvaluator(metricName="logLoss")
    search = CrossValidator(
        estimator=pipeline, estimatorParamMaps=grid, evaluator=evaluator, numFolds=2, parallelism=2, seed=0
    )
    search.fit(photos(spark, images).coalesce(1)).save(str(tmp_path / "saved"))
    best = CrossValidatorModel.load(str(tmp_path / "saved")).bestModel
    assert best.stages[1].labels == ["strokes", "squares", "discs"]
    assert best.stages[1].model.settings.vocabulary.size == 24
    result = best.transform(photos(spark, unseen))
    rows = IndexToString(inputCol="prediction", outputCol="guess").transform(result).collect()
    assert np.mean([row.guess == row.kind for row in rows]) > 0.8
    assert all(row.probability.toArray().argmax() == row.prediction for row in rows)


def test_paths_class_numbers_and_unreadable_images(classic, images):
    rows = [
        (str(file), number) for number, name in ((0, "discs"), (2, "strokes")) for file in (images / name).iterdir()
    ]
    frame = classic.createDataFrame([*rows, ("/absent.png", 0)], "path string, label int").coalesce(1)
    fitted = small().fit(frame)
    with pytest.raises(Exception, match=r"/absent.png cannot be read: no such file\. Set handleInvalid"):
        fitted.transform(frame).collect()
    *answered, absent = fitted.transform(frame, {fitted.handleInvalid: "keep"}).collect()
    assert (absent.prediction, absent.probability) == (None, None)
    assert [(row.prediction, row.probability[1]) for row in answered] == [(number, 0) for _, number in rows]
    assert fitted.transform(frame, {fitted.handleInvalid: "skip"}).count() == len(rows)
    for change, message in (
        ("label + 0.5 AS label", "classes are numbered from 0"),
        ("CAST(NULL AS string) AS label", "no rows with a label"),
        ("label AS kind", "needs one column 'label'"),
    ):
        with pytest.raises(InputError, match=message):
            small().fit(frame.selectExpr("path", change))


def test_a_work_folder_that_executors_do_not_see(connected, images, tmp_path, monkeypatch):
    """Through that link each process sees its own working folder, like a disk that is not shared."""
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=r"cannot see the work folder\. Set workDir"):
        small(labelCol="kind", workDir="/proc/self/cwd/work").fit(photos(connected, images))


def test_a_failing_stage_leaves_the_callers_other_jobs_running(spark, tmp_path):
    def patient(batches):
        (tmp_path / "begun").touch()
        while not (tmp_path / "failed").exists():
            time.sleep(0.05)
        yield from batches

    def refuse(_):
        raise InputError("refused")

    runner = (ConnectRunner if is_connect(spark) else SparkRunner).on(spark)
    runner.wait_until_ready()
    with ThreadPoolExecutor() as pool:
        other = pool.submit(spark.range(0, 3, 1, 1).mapInArrow(patient, "id long").count)
        wait_until((tmp_path / "begun").exists)
        try:
            with pytest.raises(InputError, match="refused"):
                runner.map_partitions(refuse, range(4), print)
            runner.close()
        finally:
            (tmp_path / "failed").touch()
        assert other.result() == 3


def test_hugging_faces_struct_on_landmarks(classic, tmp_path):
    files = sorted(write_images(tmp_path / "images", 120, side=48).glob("*/*"))
    rows = [((file.read_bytes(), "same.png"), file.parent.name) for file in files]
    frame = classic.createDataFrame(rows, "image struct<bytes: binary, path: string>, label string")
    settings = SMALL_SETTINGS | {"svm.landmarks": 30, "resources.driver_memory_mb": 1}
    fitted = SSMKClassifier(preset="ssmk-paper", settings=settings).fit(frame)
    ssmk("train", tmp_path / "images", "--out", tmp_path / "model", "--preset", "ssmk-paper", *sets(settings))
    fitted.model.save(tmp_path / "fitted")
    ours, commands = load_model(tmp_path / "fitted"), load_model(tmp_path / "model")
    assert len(ours.training) == len(commands.predictor.references) < len(files)
    assert np.allclose(ours.decision_function(files[::20]), commands.decision_function(files[::20]))
