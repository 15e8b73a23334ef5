"""`ssmk grids` and `ssmk gram`."""

import numpy as np

from ssmk_spark.commands.options import Options, counted
from ssmk_spark.core.errors import InputError
from ssmk_spark.files.location import Location
from ssmk_spark.pipeline.dataset import check_same_words, grids_of, settings_for, surveyed
from ssmk_spark.pipeline.gram import compute_blocks, kernel_of
from ssmk_spark.pipeline.shards import publish
from ssmk_spark.pipeline.survey import report_skipped
from ssmk_spark.pipeline.training import training_side
from ssmk_spark.store.inputs import ImageInput, open_grids, open_input, remember_gram


def grids(images: str, out: str, options: Options) -> list[str]:
    source, target = open_input(images, prefer_images=True), Location.parse(out)
    if not isinstance(source, ImageInput):
        raise InputError(f"{source.location} holds word grids already. Give it to `ssmk gram`, `train` or `evaluate`.")
    settings, learned = settings_for(source, options.vocabulary, options.preset, options.changes)
    with options.run("grids", settings, target, ["grids", "skipped.csv"]) as run:
        dataset = surveyed(run, source, learned)
        report_skipped(run, dataset.found, source.location)
        everything = np.arange(len(dataset.found.items))
        learned, (collection,) = dataset.words(
            run, everything if learned else training_side(dataset.found.items), everything
        )
        assert learned is not None
        facts = {
            "images": len(collection),
            "settings": settings.model_dump(mode="json"),
            "vocabulary": learned.save(run.folder),
            "collection": collection.save(run.folder),
        }
        publish(run, collection)
        run.folder.commit("grids", facts)
    return [
        counted(dataset.found, target / "skipped.csv"),
        f"Word grids: {target}",
        f"As plain Parquet: {target / 'grids'}",
    ]


def gram(grids: str, against: str | None, out: str, options: Options) -> list[str]:
    sources, target = [open_grids(path) for path in (grids, against) if path is not None], Location.parse(out)
    settings, _ = settings_for(sources[0], None, options.preset, options.changes)
    with options.run("gram", settings, target, []) as run:
        collections = [grids_of(run, source) for source in sources]
        rows, columns = collections[0], collections[-1]
        check_same_words(rows.words_key, columns.words_key, (sources[0].location, sources[-1].location))
        blocks = compute_blocks(run, rows, columns)
        keys = [collection.save(run.folder) for collection in collections]
        facts = {
            "shape": [len(rows), len(columns)],
            "dtype": np.dtype(kernel_of(settings).dtype).name,
            "settings": settings.model_dump(mode="json"),
            "kernel": blocks.kernel_key,
            "rows": keys[0],
            "columns": keys[-1],
        }
        run.folder.commit("gram", facts)
    for source in sources:
        remember_gram(source, target)
    return [f"Gram matrix of {len(rows):,} x {len(columns):,}, {run.stages[-1]['pairs']:,} pairs computed: {target}"]
