"""Parsing of `key=value` overrides and of users' YAML files.

Scalars stay strings until validation converts them to the schema's types. YAML 1.1's implicit typing, which
OmegaConf's loader applies, would read `010` as 8 and `no` as False. The values of `env_kwargs` have no
schema, so they are typed here, by the unambiguous rules of `_LITERAL_TAGS`.
"""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from lightning_rl.errors import UsageError
from lightning_rl.runtime.paths import expand_user_path

MAX_FILE_BYTES = 1_000_000
MAX_EXPANDED_NODES = 100_000  # nested aliases expand exponentially

_LITERAL_KEY = re.compile(r"(^|\.)env_kwargs(\.|$)")  # what follows it keeps its case, and its values are typed
_LITERAL_TAGS = {
    "tag:yaml.org,2002:null": re.compile(r"null|None|~"),
    "tag:yaml.org,2002:bool": re.compile(r"true|True|false|False"),
    "tag:yaml.org,2002:int": re.compile(r"[-+]?(0|[1-9][0-9]*(_[0-9]{3})*)"),
    "tag:yaml.org,2002:float": re.compile(r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)"),
}


def parse_overrides(arguments: Iterable[str]) -> dict[str, Any]:
    """Parse command-line arguments of the form `key=value`.

    Args:
        arguments: The arguments. A value in brackets is a YAML list. The last value of a repeated key applies.

    Returns:
        The values, as strings or lists, by normalized key.
    """
    overrides: dict[str, Any] = {}
    for argument in arguments:
        key, separator, text = argument.partition("=")
        if not separator or not key.strip():
            raise UsageError(f"Expected key=value, got '{argument}'.")
        key, text = normalize_key(key), text.strip()
        is_literal = _LITERAL_KEY.search(key) is not None
        is_yaml = text.startswith("[") or (text.startswith("{") and key.startswith("env_"))
        is_yaml |= is_literal and (text.startswith(("'", '"')) or _find_literal_tag(text) is not None)
        overrides[key] = _parse_yaml(text, f"'{argument}'", is_literal) if is_yaml else text
    return overrides


def read_yaml_file(path: Path) -> dict[str, Any]:
    """Read the YAML mapping in `path`, with normalized keys and string scalars. An empty file gives `{}`."""
    try:
        with expand_user_path(path).open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    if len(content) > MAX_FILE_BYTES:
        raise UsageError(f"{path} is too large for a config file: the limit is {MAX_FILE_BYTES:,} bytes.")
    values = _parse_yaml(content, str(path))
    if values and not isinstance(values, dict):
        raise UsageError(f"{path} must contain `key: value` lines, got a {type(values).__name__}.")
    return values or {}


def format_yaml(values: Mapping[str, Any]) -> str:
    """Return `values`, in their order, as YAML from which `read_yaml_file` restores the types in `env_kwargs`."""
    return yaml.dump(values, Dumper=_QuotingDumper, sort_keys=False)


def normalize_key(key: str) -> str:
    """Return `key` stripped, in lower case and with underscores for hyphens, except for a key of `env_kwargs`."""
    normalized = key.strip().lower().replace("-", "_")
    match = _LITERAL_KEY.search(normalized)
    return normalized[: match.end()] + key.strip()[match.end() :] if match else normalized


def _find_literal_tag(text: str) -> str | None:
    return next((tag for tag, pattern in _LITERAL_TAGS.items() if pattern.fullmatch(text)), None)


class _QuotingDumper(yaml.SafeDumper):
    """PyYAML's safe dumper, which also quotes a string that `_LITERAL_TAGS` would give another type."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        is_plain = kind is yaml.ScalarNode and implicit[0]
        return (is_plain and _find_literal_tag(value)) or super().resolve(kind, value, implicit)


class _StringLoader(yaml.SafeLoader):
    """PyYAML's safe loader without implicit typing. It rejects duplicate keys and limits alias expansion."""

    yaml_implicit_resolvers = {"<": yaml.SafeLoader.yaml_implicit_resolvers["<"]}  # noqa: RUF012  (only `<<`)

    def __init__(self, stream: str | bytes, is_literal: bool = False) -> None:
        super().__init__(stream)
        self._is_literal = is_literal
        self.deep_construct = True  # makes a recursive alias an error
        self._node_count = 0
        self._expanded_sizes: dict[yaml.Node | None, int] = {}

    def compose_node(self, parent: yaml.Node | None, index: int) -> yaml.Node | None:
        previous_count, was_literal = self._node_count, self._is_literal
        if isinstance(index, yaml.ScalarNode):  # the key of the value that is composed
            self._is_literal |= _LITERAL_KEY.search(normalize_key(index.value)) is not None
        node = super().compose_node(parent, index)
        self._is_literal = was_literal
        self._node_count += self._expanded_sizes.get(node, 1)  # an alias counts as all nodes of its anchor
        self._expanded_sizes[node] = self._node_count - previous_count
        if self._node_count > MAX_EXPANDED_NODES:
            raise yaml.YAMLError(f"it expands to more than {MAX_EXPANDED_NODES:,} values.")
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node, keys = super().compose_mapping_node(anchor), set()
        for key_node, _ in node.value:
            key = str(self.construct_scalar(key_node))
            key_node.value = key = key if self._is_literal else normalize_key(key)
            if key in keys:
                raise yaml.YAMLError(f"it sets '{key}' twice (line {key_node.start_mark.line + 1}).")
            keys.add(key)
        return node

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        is_typed = self._is_literal and kind is yaml.ScalarNode and implicit[0]  # `implicit[0]`: not quoted
        return (is_typed and _find_literal_tag(value)) or super().resolve(kind, value, implicit)

    def compose_scalar_node(self, anchor: Any) -> yaml.ScalarNode:
        node = super().compose_scalar_node(anchor)
        if not self._is_literal:
            node.value = node.value.strip()
        return node


def _parse_yaml(content: str | bytes, source_name: str, is_literal: bool = False) -> Any:
    try:
        return _StringLoader(content, is_literal).get_single_data()
    except yaml.reader.ReaderError as error:
        raise UsageError(
            f"{source_name} has an invalid character at position {error.position}. Save it as UTF-8."
        ) from error
    except (yaml.YAMLError, RecursionError, ValueError, LookupError) as error:  # the last two: `!!int a`, `!!bool a`
        raise UsageError(f"{source_name} is not valid YAML: {' '.join(str(error).split())}") from error
