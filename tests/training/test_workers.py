"""Runs with worker processes: their defaults, their results and their failures."""

import pytest
from helpers import ISSA_WITHOUT_RESNET
from run_helpers import train_debug_run
from worker_envs import FAULT_PATH

import lightning_rl
from lightning_rl.config import resolve_config
from lightning_rl.training.workers import choose_thread_count, make_run_pool


@pytest.mark.parametrize(
    ("settings", "core_count", "on_gpu", "expected"),
    [
        ({"algo": "issa"}, 2, False, (1, 1)),
        ({"algo": "issa"}, 16, False, (12, 4)),
        ({"algo": "issa"}, 16, True, (8, 8)),
        ({"algo": "issa"}, 1, False, (1, 0)),
        ({"algo": "issa", "num_workers": 0}, 2, False, (1, 0)),
        ({"algo": "issa", "preset": "debug"}, 2, False, (2, 0)),
        ({"algo": "drqv2"}, 2, False, (2, 2)),
        ({"algo": "sac", "env": "Pendulum-v1"}, 2, False, (2, 0)),
    ],
)
def test_default_thread_and_worker_counts(settings, core_count, on_gpu, expected):
    config = resolve_config(settings)
    run = config.replace_run(threads=choose_thread_count(config.run, core_count, on_gpu)).run
    assert (run.threads, make_run_pool(run, core_count).worker_count) == expected


@pytest.mark.usefixtures("workdir")
def test_weights_and_scores_do_not_depend_on_worker_count():
    settings = {"env": "toy_envs:VariableLengthPixelBandit-v0", "num_envs": 3, "episodes": 12, **ISSA_WITHOUT_RESNET}
    expected, result = (train_debug_run("issa", **settings, num_workers=count) for count in (0, 2))
    assert (result.weights_sha256, result.scores) == (expected.weights_sha256, expected.scores)
    assert lightning_rl.evaluate(expected.run, num_workers=1) == expected.scores


@pytest.mark.usefixtures("workdir")
def test_killed_worker_ends_run_with_checkpoint_that_resumes_exactly():
    settings = {"env": "worker_envs:Faulty-v0", "overlap_collection": True}
    expected = train_debug_run("sac", **settings)
    FAULT_PATH.write_text("kill")
    with pytest.raises(lightning_rl.TrainingError, match="was killed by SIGKILL"):
        train_debug_run("sac", **settings, num_workers=1)
    assert lightning_rl.load("latest").checkpoint.summary.frames == 96  # the end of the iteration with step 45
    assert lightning_rl.resume("latest", num_workers=0, progress=False).weights_sha256 == expected.weights_sha256
