"""List the methods, environments, modes and runs, or one method's settings."""

import argparse
import dataclasses
import textwrap
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from lightning_rl.errors import UsageError

LINE_WIDTH = 110


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `list` to `parser`."""
    parser.add_argument("topic", nargs="?", help="algos, envs, runs, or a method's name; default: the first three")


def run_command(arguments: argparse.Namespace) -> None:
    """Print the section or the method's settings that `arguments.topic` selects."""
    sections = {"algos": _print_algos, "envs": _print_envs, "runs": _print_runs}
    if arguments.topic is None:
        for print_section in sections.values():
            print_section()
            print()
    elif arguments.topic.lower() in sections:
        sections[arguments.topic.lower()]()
    else:
        _print_settings(arguments.topic)


def _print_algos() -> None:
    from lightning_rl.config import list_algos, load_builtin_config
    from lightning_rl.config.registry import list_presets

    print("Methods (algo=)")
    for algo in list_algos():
        method_config = load_builtin_config(f"method/{algo}")
        presets = [preset for preset in list_presets(algo) if preset != "default"]
        print(f"  {algo:10} {method_config.about} Presets: {', '.join(presets)}.")


def _print_envs() -> None:
    from lightning_rl.envs.registry import MODES
    from lightning_rl.registration import DMC_TASKS, DRAWER_TASKS, METAWORLD_TASKS

    print("Environments (env=)")
    _print_names("dm_control", DMC_TASKS)
    _print_names("  its modes", MODES["dmc"])
    _print_names("DrawerWorld", DRAWER_TASKS)
    _print_names("  its modes", MODES["drawer"])
    _print_names("Meta-World", METAWORLD_TASKS)
    _print_names("  its modes", MODES["metaworld"])
    _print_names("Gymnasium", ["any id, such as CartPole-v1 or my_module:MyEnv-v0", "or my_module:make_env"])


def _print_names(title: str, names: Iterable[str]) -> None:
    print(textwrap.fill(f"{title}: {', '.join(names)}", LINE_WIDTH, initial_indent="  ", subsequent_indent="    "))


def _print_runs() -> None:
    from lightning_rl.storage.results import list_results
    from lightning_rl.storage.run_directory import list_run_directories

    print("Runs, oldest first")
    for directory in list_run_directories():
        record, name = directory.read_record(), directory.path.name
        config, short_name = record.config, name[:8] if directory.has_generated_name else name
        try:
            results, status = {stored.result.frames: stored for stored in list_results(directory)}, "unfinished"
            if results and results[max(results)].budget_frames == config["frames"]:
                status = _format_scores(results.pop(max(results)).result.scores)
        except UsageError as error:
            results, status = {}, str(error)
        created = datetime.fromtimestamp(record.created).strftime("%Y-%m-%d %H:%M")
        print(f"  {short_name}  {created}  {config['algo']} {config['env']} seed={config['seed']}: {status}")
        for frames, stored in results.items():
            print(f"    {short_name}@{frames}: {_format_scores(stored.result.scores)}")


def _format_scores(scores: Mapping[str, Mapping[str, Any]]) -> str:
    return ", ".join(f"{mode} {score['return']:.0f}" for mode, score in scores.items())


def _print_settings(algo: str) -> None:
    from lightning_rl.config import resolve_config

    config = resolve_config({"algo": algo})
    values = config.to_dict()
    for field in dataclasses.fields(config.run) + dataclasses.fields(config.method):
        print(f"{f'{field.name}={values[field.name]}':36} {field.metadata.get('description', '')}")
