from ssmk_spark.core.settings import InputSettings
from ssmk_spark.sources.opening import open_source


def opened(path, labelled=True, **settings):
    return open_source(path, InputSettings(**settings), labelled)


def listed(path, **options):
    return [(item.id, item.label) for item in opened(path, **options).items]


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(b"x")
