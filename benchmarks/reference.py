"""Regenerate the table in docs/settings.md and the README's picture: python -m benchmarks.reference"""

import json
import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from benchmarks.commands import ssmk
from benchmarks.pages import DOCS, fill, table
from ssmk_spark.core.settings import fields
from ssmk_spark.store.presets import load_preset, preset_names


def settings_table() -> str:
    values = {name: load_preset(name).flat() for name in preset_names()}

    def shown(value: object) -> str:
        return (
            "unset"
            if value is None
            else "`" + json.dumps(value).replace('"', "").replace(".0,", ",").replace(".0]", "]") + "`"
        )

    rows = []
    for key, field in fields():
        default = values["default"][key]
        others = "; ".join(f"{name} {shown(flat[key])}" for name, flat in values.items() if flat[key] != default)
        rows.append([f"`{key}`", field.description, shown(default), others])
    return table(["Key", "Meaning", "`default`", "Other presets"], rows)


def main() -> None:
    fill("settings.md", "keys", settings_table())
    with tempfile.TemporaryDirectory() as out, sync_playwright() as playwright:
        ssmk("demo", "--out", out)
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(
            viewport={"width": 1200, "height": 790}
        )
        page.goto(Path(out, "report.html").as_uri())
        page.screenshot(path=DOCS / "images" / "report.png")


if __name__ == "__main__":
    main()
