"""The presets, and the settings of a run that starts from stored grids or a model."""

import tomllib
from collections.abc import Mapping
from importlib import resources
from typing import Any

from ssmk_spark.core.errors import InputError
from ssmk_spark.core.settings import FEATURE_SECTIONS, InputSettings, ResourceSettings, Settings, flatten
from ssmk_spark.files.location import Location


def preset_names() -> list[str]:
    files = (resources.files("ssmk_spark") / "conf").iterdir()
    return sorted(file.name.removesuffix(".toml") for file in files if file.name.endswith(".toml"))


def load_preset(name: str) -> Settings:
    """A preset by name, or a TOML file of changes to the preset in its `extends` key."""
    built_in = name.lower() in preset_names()
    if built_in:
        content = (resources.files("ssmk_spark") / "conf" / f"{name.lower()}.toml").read_bytes()
    elif name.lower().endswith(".toml"):
        location = Location.parse(name)
        if location.kind() != "file":
            raise InputError(f"The preset file {location} does not exist.")
        content = location.read()
    else:
        raise InputError(f"There is no preset {name!r}. Choose from {', '.join(preset_names())}, or give a .toml file.")
    try:
        changes = flatten(tomllib.loads(content.decode("utf-8-sig")))
    except ValueError as error:
        raise InputError(f"{name} is not valid TOML in UTF-8: {error}") from None
    base = changes.pop("extends", None if built_in else "default")
    if base is not None and str(base).lower() not in preset_names():
        raise InputError(f"{name} extends {base!r}. Choose from {', '.join(preset_names())}.")
    return (Settings() if base is None else load_preset(base)).updated(changes)


def resolve(
    preset: str | None,
    changes: Mapping[str, Any],
    made_with: Settings | None = None,
    fixed_sections: tuple[str, ...] = FEATURE_SECTIONS,
) -> Settings:
    """The settings of a run whose grids, vocabulary or model may have been made with others.

    Those stand in for the preset if none is named, and always decide the fixed sections.
    """
    if made_with is None:
        return load_preset(preset or "default").updated(changes)
    fixed = {key: value for key, value in made_with.flat().items() if key.startswith(fixed_sections)}
    # The earlier run's files and machine say nothing about this one's.
    inherited = made_with.model_copy(update={"input": InputSettings(), "resources": ResourceSettings()})
    settings = (load_preset(preset) if preset else inherited).updated({**fixed, **changes})
    for key, value in settings.flat().items():
        if key in fixed and value != fixed[key]:
            raise InputError(
                f"The given grids, vocabulary or model were made with {key}={fixed[key]}, so it cannot be {value} "
                "here. Leave it out, or start again from the images."
            )
    return settings
