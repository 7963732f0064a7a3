"""The reference pages name only members and settings that exist, and their example runs."""

import dataclasses
import pkgutil
import re

import pytest
from helpers import make_initialized_method

from docs.generate import DOCS_DIRECTORY
from lightning_rl.config import RunSettings, get_method_class, list_algos
from lightning_rl.config.validation import _EQUIVALENT_SETTINGS
from lightning_rl.settings import get_setting_names

PYTHON_PAGE = (DOCS_DIRECTORY / "python.md").read_text("utf-8")
SB3_PAGE = (DOCS_DIRECTORY / "stable-baselines3.md").read_text("utf-8")


def get_section(page, heading):
    return page.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]


def list_column_names(text, column_index):
    """Return, for each table row in `text`, the identifiers that are formatted as code in one column."""
    return [re.findall(r"`(\w+)", line.split("|")[1 + column_index]) for line in re.findall(r"^\|.*", text, re.M)]


def list_documented_members(class_name):
    table = get_section(PYTHON_PAGE, class_name).partition("| Member |")[2]
    return {name for names in list_column_names(table, 0) for name in names}


@pytest.fixture(scope="module")
def method_and_batch():
    return make_initialized_method("drq")


def test_documented_members_exist(method_and_batch):
    method, batch = method_and_batch
    instances = {"Spaces": method.spaces, "Batch": batch, "Observations": batch.obs}
    instances |= {"Policy": method.get_policy(), "Phase": method.phases[0]}
    for class_name, instance in instances.items():
        import_path = re.search(r"`(lightning_rl\.[\w.]+)`", get_section(PYTHON_PAGE, class_name))[1]
        assert isinstance(instance, pkgutil.resolve_name(import_path))
        assert set() < list_documented_members(class_name) <= set(dir(instance))


def test_every_field_of_phase_is_documented(method_and_batch):
    fields = dataclasses.fields(method_and_batch[0].phases[0])
    assert {field.name for field in fields} == list_documented_members("Phase")


def test_python_example_trains_extends_and_evaluates(workdir):
    namespace = {}
    exec(*re.findall(r"```python\n(.*?)```", PYTHON_PAGE, re.DOTALL), namespace)
    result, extended_result = namespace["result"], namespace["extended_result"]
    assert extended_result.run == result.run and extended_result.frames == 2 * result.frames
    assert namespace["scores"]["train"]["episodes"] == 5
    assert namespace["env"].action_space.contains(namespace["action"])


def test_stable_baselines3_names_map_to_existing_settings_as_error_messages_do():
    tables = get_section(SB3_PAGE, "Settings") + get_section(SB3_PAGE, "Wrappers and callbacks")
    rows = zip(list_column_names(tables, 0), list_column_names(tables, 1), strict=True)
    pairs = {(source, target) for sources, targets in rows for source in sources for target in targets}
    schemas = [RunSettings, *(get_method_class(algo).Settings for algo in list_algos())]
    assert {target for _, target in pairs} <= {name for schema in schemas for name in get_setting_names(schema)}
    assert _EQUIVALENT_SETTINGS.items() - pairs == {("lr", "learning_rate")}  # an abbreviation, not one of its names
