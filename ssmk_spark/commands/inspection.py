"""`ssmk plan`, `status` and `settings`: commands that only look."""

import json
from typing import Any

from ssmk_spark.commands.options import Options
from ssmk_spark.core.errors import InputError
from ssmk_spark.core.settings import fields
from ssmk_spark.files.location import Location
from ssmk_spark.store.folder import MANIFESTS, Folder, work_folder
from ssmk_spark.store.inputs import ImageInput, open_input
from ssmk_spark.store.presets import resolve
from ssmk_spark.store.runs import read_records


def plan(images: str, as_json: bool, options: Options) -> list[str]:
    from ssmk_spark.pipeline.estimate import estimate

    source = open_input(images, prefer_images=True)
    if not isinstance(source, ImageInput):
        raise InputError(f"{source.location} holds word grids, and `plan` starts from images.")
    costs = estimate(resolve(options.preset, options.changes), source.items)
    if as_json:
        return [json.dumps(costs, indent=1)]
    method = f"{costs['landmarks']:,} landmarks" if costs["landmarks"] else "the exact matrix"
    return [
        f"Estimates for {costs['images']:,} images ({costs['pairs']:,} pairs), "
        f"from {costs['sampled']} on one core of this machine:",
        f"{'':6}{'core-hours':>12}{'driver memory':>16}{'storage':>14}",
        *(
            f"{name:6}{costs[name]['core_hours']:12,.4f}{costs[name]['driver_memory_gb']:13,.2f} GB"
            f"{costs[name]['storage_gb']:11,.3f} GB"
            for name in ("grids", "gram", "train")
        ),
        f"Each executor core needs up to {costs['task_memory_gb']:g} GB for its Python worker.",
        f"`train` would fit on {method}. Spark's start and the driver's fitting come on top.",
    ]


def _stage_line(stage: dict[str, Any]) -> str:
    state = "done" if stage["finished"] else f"{stage['total'] - stage['done']:,} left"
    work = f"{stage['total']:,} {stage['unit']} ({stage['reused']:,} reused)"
    return f"  {stage['name']}: {state}, of {work}, {stage['seconds']:.1f} s"


def status(out: str, as_json: bool) -> list[str]:
    location = Location.parse(out)
    folder = Folder(work_folder(location) if work_folder(location).kind() else location)
    records = read_records(folder)
    if not records:
        raise InputError(f"{location} holds no run. A finished `predict` or `similar` leaves only its table.")
    last = records[-1]
    gram_stages = [stage for stage in last["stages"] if stage["name"] == "Gram blocks"]
    state: dict[str, Any] = {
        **{key: last.get(key) for key in ("command", "state", "started", "error", "stages", "settings", "versions")},
        "blocks_left": sum(stage["total"] - stage["done"] for stage in gram_stages),
        "results": [command for command in MANIFESTS if folder.has(command)],
        "failures": [
            {key: r.get(key) for key in ("command", "state", "started", "error")}
            for r in records
            if r["state"] in ("failed", "killed")
        ],
    }
    if as_json:
        return [json.dumps(state, indent=1)]
    return [
        f"`ssmk {last['command']}`, started {last['started']}: {last['state']}",
        *map(_stage_line, last["stages"]),
        f"Blocks left: {state['blocks_left']:,}",
        f"Finished results here: {', '.join(state['results']) or 'none'}",
        *(f"Failure: `ssmk {r['command']}` of {r['started']}: {r['error'] or r['state']}" for r in state["failures"]),
    ]


def settings(options: Options) -> list[str]:
    values = resolve(options.preset, options.changes).flat()
    return [
        f"# {field.description}\n{key} = {json.dumps('none' if values[key] is None else values[key])}\n"
        for key, field in fields()
    ]
