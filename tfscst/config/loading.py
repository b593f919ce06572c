"""Builds a `Config` from a YAML file, the files that it extends, the demo overlay and overrides."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, takewhile
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from tfscst.config.problems import Layer, describe_problem
from tfscst.config.settings import DEMO_DATA, Config, DataSettings
from tfscst.support.errors import InputError, suggest
from tfscst.support.files import read_text, user_path

AUTO = "auto"
_OVERRIDES = "--set"
_MOST_VALUES = 10_000  # bounds what YAML aliases can expand to
_DEEPEST = 50
_LONGEST = 100_000  # characters; PyYAML would take minutes over an annotation file


def load_config(
    source: str | Path,
    overrides: Mapping[str, Any] | None = None,
    *,
    in_place_of_shipped: str | None = None,
    inherited: Mapping[str, Any] | None = None,
) -> Config:
    """Reads a config file, or a shipped config by name.

    Args:
        overrides: values by dotted key, which win over the files and the demo overlay.
        in_place_of_shipped: a shipped config, to replace those that `source` is or extends.
        inherited: values by dotted key, which win over shipped configs, but not over the user's.
    """
    path = _locate(source, Path())
    if path.samefile(shipped_folder() / "demo.yaml"):
        raise InputError(
            f"{source} only scales other configs down. For the demo, name one such as att2all, "
            "and give no --data."
        )
    files = _read_with_parents(path)
    if in_place_of_shipped or inherited:
        shipped = list(takewhile(_is_shipped, files))
        own = files[len(shipped) :]
        if shipped and in_place_of_shipped:
            shipped = _read_with_parents(shipped_folder() / f"{in_place_of_shipped}.yaml")
        files = [*shipped, *_as_layers(inherited or {}, "init_from"), *own]
    override_layers = _as_layers(overrides or {})
    config = _validate([*files, *override_layers])
    if config.data.path is None:
        if config.data.features:
            raise InputError("data.features names features, but no captions. Add --data PATH.")
        if not config.decoder.has_demo:
            raise InputError(f"{source} has no demo. Give your captioned photos with --data PATH.")
        if config.data.required:
            raise InputError(f"{source} is a recipe for a named dataset. Give it with --data PATH.")
        demo_data = Layer(_OVERRIDES, _nest("data.path", DEMO_DATA))
        config = _validate([*files, _demo_overlay(config), *override_layers, demo_data])
    return config


def is_auto(source: str | Path) -> bool:
    """Returns whether a config is the shipped `auto`, or extends it."""
    files = _read_with_parents(_locate(source, Path()))
    return any(Path(file.source).stem == AUTO for file in takewhile(_is_shipped, files))


def with_data_overrides(settings: DataSettings, overrides: Mapping[str, Any]) -> DataSettings:
    """Returns `settings` with `overrides` applied. Any key outside `data.*` is refused."""
    others = [key for key in overrides if key.partition(".")[0] != "data"]
    if others:
        raise InputError(f"--set {others[0]}: only data.* settings apply here. Leave it out.")
    if not overrides:
        return settings
    base = _read_with_parents(shipped_folder() / "base.yaml")
    current = Layer(_OVERRIDES, {"data": settings.model_dump()})
    return _validate([*base, current, *_as_layers(overrides)]).data


def parse_overrides(assignments: Iterable[str]) -> dict[str, Any]:
    """Reads `KEY=VALUE` arguments, whose values are YAML."""
    overrides = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals or not all(key.strip().split(".")):
            raise InputError(f"--set {assignment}: write KEY=VALUE, such as stages.xe.epochs=5.")
        overrides[key.strip()] = _parse_yaml(value, f"--set {key}")
    return overrides


def data_overrides(**paths: str | Path | None) -> dict[str, Any]:
    """Turns the options `path` (`--data`), `images` and `features` into overrides, where given."""
    return {f"data.{key}": path for key, path in paths.items() if path is not None}


def dump_config(config: Config) -> str:
    """Returns the config as the YAML that a run stores."""
    unused = {"encoder": set(config.decoder.fixed_encoder_keys)}
    return yaml.safe_dump(config.model_dump(exclude=unused), sort_keys=False, allow_unicode=True)


def shipped_folder() -> Path:
    """Returns the folder of the shipped configs, in an installed wheel or in a checkout."""
    packaged = Path(__file__).parent / "shipped"
    return packaged if packaged.is_dir() else Path(__file__).parents[2] / "configs"


def shipped_names() -> list[str]:
    """Returns the names of the shipped configs, without those that are only parts of others."""
    shipped = shipped_folder()
    paths = (path.relative_to(shipped) for path in shipped.rglob("*.yaml"))
    names = {path.with_suffix("").as_posix() for path in paths}
    return sorted(names - {"base", "demo", "hsg"}, key=lambda name: ("/" in name, name))


def _is_shipped(layer: Layer) -> bool:
    """Returns whether a layer's file is a shipped config, or an unchanged copy as in a clone."""
    file = Path(layer.source)
    namesakes = (path for path in shipped_folder().rglob("*.yaml") if path.name == file.name)
    return any(read_text(path) == read_text(file) for path in namesakes)


def _locate(source: str | Path, folder: Path, named_by: Path | None = None) -> Path:
    """Finds a config in `folder` or among the shipped ones. `named_by` is a file extending it."""
    shipped = shipped_folder()
    name = str(source).removeprefix("configs/")  # a clone's path works without the clone
    for path in (folder / user_path(source), shipped / name, shipped / f"{name}.yaml"):
        if path.is_file() and path != named_by:
            return path
    where = f"{named_by}: extends: " if named_by else ""
    raise InputError(
        f"{where}'{source}' is neither a file nor a shipped config. "
        + suggest(Path(source).stem, shipped_names())
    )


def _read_with_parents(path: Path, children: tuple[Path, ...] = ()) -> list[Layer]:
    """Returns the file's layer, after those of the files that it extends."""
    if path.resolve() in [child.resolve() for child in children]:
        cycle = " -> ".join(str(file) for file in (*children, path))
        raise InputError(f"{children[-1]}: extends goes in a circle ({cycle}). Remove one link.")
    values = _parse_yaml(read_text(path), str(path))
    if not isinstance(values, dict):
        raise InputError(f"{path}: a config holds `key: value` lines, such as `extends: att2all`.")
    parent = values.pop("extends", None)
    if parent is None:
        return [Layer(str(path), values)]
    if not isinstance(parent, str):
        raise InputError(f"{path}: extends: give one file or one shipped config's name.")
    parents = _read_with_parents(_locate(parent, path.parent, path), (*children, path))
    return [*parents, Layer(str(path), values)]


def _check_document(root: yaml.Node | None, where: str) -> None:
    """Refuses a YAML document that is past a limit once its aliases are expanded, or repeats a key.

    PyYAML would expand `<<` until memory runs out, and keep only a repeated key's last value.
    """
    level = [root]
    count = 0
    for _ in range(_DEEPEST):
        children: list[yaml.Node | None] = []
        for node in level:
            if isinstance(node, yaml.MappingNode):
                _check_distinct_keys(node)
                children += chain.from_iterable(node.value)
            elif isinstance(node, yaml.SequenceNode):
                children += node.value
            if count + len(children) > _MOST_VALUES:
                raise InputError(f"{where}: more than {_MOST_VALUES:,} values. Check its aliases.")
        level = children
        count += len(children)
    if level:
        raise RecursionError


def _check_distinct_keys(mapping: yaml.MappingNode) -> None:
    seen = set()
    for key, _ in mapping.value:
        if isinstance(key, yaml.ScalarNode):
            if key.value in seen:
                problem = f"the key '{key.value}' is repeated"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value)


def _parse_yaml(text: str, where: str) -> Any:
    if len(text) > _LONGEST:
        raise InputError(f"{where}: over {_LONGEST:,} characters. Give annotations with --data.")
    try:
        loader = yaml.SafeLoader(text)
        root = loader.get_single_node()
        _check_document(root, where)
        return root and loader.construct_document(root)
    except InputError:
        raise
    except RecursionError:
        raise InputError(
            f"{where}: nested more than {_DEEPEST} deep. Check its brackets."
        ) from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        remedy = " Indent with spaces, not tabs." if "\\t" in str(error.problem) else ""
        if not remedy and "\xa0" in text:
            remedy = " Retype its no-break spaces, which come with text copied from the web."
        raise InputError(f"{where}{line}: not valid YAML: {error.problem}.{remedy}") from None
    except Exception as error:  # PyYAML's constructors raise errors of many kinds
        raise InputError(f"{where}: not valid YAML: {str(error).splitlines()[0]}.") from None


def _demo_overlay(config: Config) -> Layer:
    """Reads `demo.yaml`, whose `objectives` section applies to every stage of that objective."""
    (overlay,) = _read_with_parents(shipped_folder() / "demo.yaml")
    by_objective = overlay.values.pop("objectives")
    stages = {name: by_objective[stage.objective] for name, stage in config.stages.items()}
    return Layer(overlay.source, {**overlay.values, "stages": stages})


def _as_layers(overrides: Mapping[str, Any], source: str = _OVERRIDES) -> list[Layer]:
    return [Layer(source, _nest(key, value)) for key, value in overrides.items()]


class _DottedSection(dict[str, Any]):
    """A section that was made from a dotted key, and so changes one value and keeps the rest."""


def _nest(dotted_key: str, value: Any) -> dict[str, Any]:
    """Turns a dotted key and its value into nested dictionaries: `a.b` gives `{a: {b: value}}`."""
    value = str(value) if isinstance(value, Path) else value
    keys = dotted_key.split(".")
    if _is_reward(keys[:3]):  # an import path holds dots of its own
        keys = dotted_key.split(".", 3)
    for key in reversed(keys):
        value = _DottedSection({key: value})
    return value


def _is_reward(keys: Sequence[str]) -> bool:
    return len(keys) == 3 and (keys[0], keys[2]) == ("stages", "reward")


def _merge(base: Any, change: Any, keys: tuple[str, ...] = ()) -> Any:
    """Returns `base` with `change` merged into it recursively. `keys` is the path to both."""
    if _is_reward(keys):
        # `reward: {bleu: 1}` means BLEU alone, not BLEU plus the CIDEr that it inherits.
        if not isinstance(change, _DottedSection):
            return change
        base = {base: 1} if isinstance(base, str) else base
    if not (isinstance(base, dict) and isinstance(change, dict)):
        return change
    merged = {key: _merge(base.get(key), value, (*keys, key)) for key, value in change.items()}
    return base | merged


def _validate(layers: list[Layer]) -> Config:
    """Merges the layers, of which later ones win, and returns the checked config."""
    values: dict[str, Any] = {}
    for layer in layers:
        values = _merge(values, layer.values)
    try:
        return Config.model_validate(values)
    except ValidationError as error:
        raise InputError(describe_problem(error, layers, values)) from None
