"""Runs every step of docs/tutorial.md at the size that the page gives for a quick check."""

import re
import shlex
import sys

import gymnasium
import numpy as np

import lightning_rl
from docs.generate import DOCS_DIRECTORY

PAGE_TEXT = (DOCS_DIRECTORY / "tutorial.md").read_text("utf-8")


def find_code_blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE_TEXT, re.DOTALL | re.MULTILINE)


def test_tutorial_exports_student_that_acts_as_trained_on_changed_scene(cli, workdir, request):
    env_code, control_code = find_code_blocks("python")
    (workdir / "robot_arm.py").write_text(env_code)
    request.addfinalizer(lambda: (sys.modules.pop("robot_arm", None), gymnasium.registry.pop("RobotArm-v0", None)))
    quick_settings = re.search(r"replace each `frames=...` with `(.*?)`", PAGE_TEXT)[1]
    outputs = []
    for command in find_code_blocks("sh"):
        command = re.sub(r"frames=\d+", quick_settings, command.replace("episodes=50", ""))
        exit_status, stdout, stderr = cli(*shlex.split(command)[1:])
        assert exit_status == 0, stderr
        outputs.append(stdout)

    _, student_output, _, variant_output, _ = outputs
    assert re.search(r"```\n(Policy inputs.*?)```", PAGE_TEXT, re.DOTALL)[1] in student_output
    assert re.search(r"^\s*tiled\s+\d", variant_output, re.MULTILINE)
    namespace = {}
    exec(control_code, namespace)
    np.testing.assert_allclose(namespace["actions"], lightning_rl.load("latest").act(namespace["inputs"]), atol=1e-4)
