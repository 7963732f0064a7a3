"""The commands' output, exit statuses and error messages."""

import json
import socket
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import av
import huggingface_hub
import pytest
import yaml

from lightning_rl.config import read_config_file, resolve_config
from lightning_rl.tracking.mlflow_client import connect_client
from lightning_rl.training import tracked_run


@pytest.mark.usefixtures("mock_imagenet_weights")
def test_default_method_is_trained_tracked_and_reevaluated(cli):
    exit_status, stdout, stderr = cli("train", "algo=issa", "preset=debug", "threads=1", "--json")
    result = json.loads(stdout)
    assert exit_status == 0
    (header,) = [line for line in stderr.splitlines() if "in about" in line]
    assert header.startswith("issa on cartpole_swingup with preset=debug: 480 frames")
    assert stderr.index(header) < stderr.index("transfer ") < stderr.index("finetune ")
    assert "\x1b" not in stderr
    assert (result["frames"], result["updates"], result["world_size"]) == (480, 26, 1)
    assert list(result["scores"]) == ["train", "color_hard"]

    client = connect_client()
    run = client.get_run(result["run"])
    metric_names = {"eval/return", "eval/teacher_return", "train/imitation_loss", "run/phase", "run/frames_per_second"}
    assert metric_names <= set(run.data.metrics)
    assert [point.step for point in client.get_metric_history(result["run"], "eval/return")] == [240, 480]
    assert run.data.metrics["score/color_hard/return"] == result["scores"]["color_hard"]["return"]
    assert {"version/torch", "renderer"} <= set(run.data.tags)
    assert (run.data.params["algo"], run.data.params["config_version"]) == ("issa", "2")
    artifact_directory = Path(run.info.artifact_uri.removeprefix("file://"))
    assert artifact_directory.is_relative_to(Path("mlruns").absolute())
    assert resolve_config(read_config_file(artifact_directory / "config.yaml")).run.preset == "debug"
    assert (artifact_directory / "model/MLmodel").exists()
    with av.open(artifact_directory / "videos/train.mp4") as video:
        assert sum(1 for _ in video.decode(video=0)) == 20

    for run_name in (result["run"][:5], artifact_directory / "policy/checkpoint.ckpt"):
        evaluation = json.loads(cli("eval", run_name, "--json")[1])
        assert evaluation == {key: value for key, value in result.items() if key != "measures"}
    assert "video_synthetic" in cli("eval", "latest", "modes=[video_synthetic]", "--video-directory", "output")[1]
    assert Path("output/video_synthetic.mp4").exists()
    assert result["run"][:8] in cli("list")[1]
    assert cli("eval", "latest", "modes=[video_hard]")[0] == cli("eval", "latest", "hidden_dim=3")[0] == 2


def test_classic_control_run_reports_paper_metrics_and_video(cli):
    result = json.loads(cli("run", "algo=svm_rfe", "env=Acrobot-v1", "preset=debug", "--json")[1])
    assert result["measures"]["episodes_within_150"] == result["measures"]["episodes"] == 12
    assert 0 < result["measures"]["optimal_action_share"] < 1
    assert "return_last" in result["scores"]["train"]
    assert list(Path("mlruns/artifacts").rglob("train.mp4"))


@pytest.mark.usefixtures("mock_imagenet_weights")
@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("trian", "Did you mean 'train'"),
        ("train algo=isa", "Did you mean 'issa'"),
        ("train env=cartpole_swingp", "Did you mean 'cartpole_swingup'"),
        ("train env=waker_walk", "Did you mean 'walker_walk'"),
        ("train algo=dqn env=CartPole", "Did you mean 'CartPole-v"),
        ("train env=missing_module:Custom-v0", "Cannot import 'missing_module'"),
        ("train algo=toy_envs:PixelBanditEnv", "not a subclass"),
        ("train learning_rat=1", "Did you mean 'learning_rate'"),
        ("train replay_steps=1000", "renamed to 'buffer_size'"),
        ("train preset=sb3_zoo", "paper"),
        ("train seed", "key=value"),
        ("train discount=1.5", "discount=1.5: it should be less than or equal to 1"),
        ("train learning_rate=nan", "finite"),
        ("train frames=1.5", "frames=1.5"),
        ("train seed=[1,2]", "seed="),
        ("train name=${oc.env:HOME}", "never read variables"),
        ("train frames=1000", "Set frames to at least"),
        ("train algo=drq frames=1e10 buffer_size=1e9", "Set buffer_size="),
        ("train pretrained_weights_path=missing.safetensors", "missing.safetensors"),
        ("train --devices 999", "devices=999"),
        ("train modes=[train,colour_hard]", "Did you mean 'color_hard'"),
        ("train modes=[marble]", "env=cartpole_swingup does not support mode 'marble'"),
        ("train algo=drq modes=[video_hard]", "make assets"),
        ("train algo=svea overlay_images=mlruns", "contains no images"),
        ("train algo=issa env=CartPole-v1", "Use: ddqn, ddqn_per, dqn, svm_rfe"),
        ("train algo=dqn env=Pendulum-v1", "Use: drqv2, sac"),
        ("train --config missing.yaml", "Cannot read missing.yaml"),
        ("eval latest", "No run"),
        ("resume abc", "No run"),
    ],
)
def test_invalid_input_exits_2_with_cause_before_run_is_created(command, message, cli):
    exit_status, _, stderr = cli(*command.split(), *(["num_envs=1"] if command.startswith("train") else []))
    assert exit_status == 2
    assert message in stderr
    assert not Path("mlruns/runs").exists()


def test_renamed_arguments_exit_2_with_new_name(finished_run, cli):
    new_names = {
        "eval latest --film output": "--video-directory",
        "eval --film output latest": "--video-directory",
        "eval latest --film=output": "--video-directory",
        "eval latest film_to=output": "video_directory",
        "eval latest film=true": "save_video",
        "eval latest width=3": "hidden_dim",
        "resume latest film=false": "save_video",
        "resume latest weights=model.safetensors": "pretrained_weights_path",
        "resume latest replay_steps=10": "buffer_size",
    }
    for command, new_name in new_names.items():
        exit_status, _, stderr = cli(*command.split())
        assert exit_status == 2, command
        assert new_name in stderr.partition("renamed to")[2], command
    assert not Path("output").exists()


def test_unknown_option_exits_2(cli, capsys):
    with pytest.raises(SystemExit, match="2"):
        cli("eval", "latest", "--unknown")
    assert "unrecognized arguments: --unknown" in capsys.readouterr().err


def test_failed_weights_download_exits_2_and_fails_doctor(cli, monkeypatch):
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", Mock(return_value=None))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", Mock(side_effect=ConnectionError))
    exit_status, _, stderr = cli("train", "preset=debug")
    assert exit_status == 2
    assert "pretrained_weights_path=FILE" in stderr
    exit_status, stdout, _ = cli("doctor")
    assert (exit_status, [line.split()[0] for line in stdout.splitlines()]) == (1, ["ok", "ok", "ok", "FAIL"])


@pytest.mark.slow
def test_missing_opengl_exits_2_with_install_command(workdir, monkeypatch):
    monkeypatch.setenv("__EGL_VENDOR_LIBRARY_FILENAMES", "/nonexistent")
    process = subprocess.run([sys.executable, "-m", "lightning_rl", "train"], capture_output=True, text=True)
    assert process.returncode == 2
    assert "apt-get install" in process.stderr
    assert "Traceback" not in process.stderr


def test_connection_error_omits_tracking_uri_credentials(cli, monkeypatch):
    with socket.socket() as bound_socket:  # it does not listen, so connections to its port are refused
        bound_socket.bind(("127.0.0.1", 0))
        port = bound_socket.getsockname()[1]
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://user:secret@127.0.0.1:{port}/?token=abc")
        exit_status, stdout, stderr = cli("train", "algo=dqn", "preset=debug")
    assert exit_status == 2
    assert "127.0.0.1" in stderr
    assert "secret" not in stdout + stderr and "token" not in stdout + stderr


def test_run_creation_error_omits_credentials(cli, monkeypatch):
    error = RuntimeError("request to http://user:secret@127.0.0.1 failed")
    monkeypatch.setattr(tracked_run, "create_run", Mock(side_effect=error))
    exit_status, stdout, stderr = cli("train", "algo=dqn", "preset=debug")
    assert exit_status == 2
    assert "RuntimeError" in stderr and "secret" not in stdout + stderr


def test_help_and_unknown_run_do_not_import_torch(tmp_path):
    script = (
        "import sys; from lightning_rl.cli import main; "
        "assert [main(argv) for argv in ([], ['eval', 'abc'], ['resume', 'abc'], ['eval', 'abc', '--film=x'])] "
        "== [0, 2, 2, 2]; print({'torch', 'numpy', 'mlflow'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).endswith("set()\n")


def test_overrides_take_precedence_over_config_file_and_preset(cli):
    Path("run.yaml").write_text(
        "algo: dqn\npreset: debug\nframes: 320\nhidden_dim: 8\nsave_video: false\nlog_model: false"
    )
    assert cli("train", "hidden_dim=4", "--config", "run.yaml", "seed=7")[0] == 0
    config = yaml.safe_load(next(Path("mlruns/runs").glob("*/config.yaml")).read_text())
    assert (config["hidden_dim"], config["frames"], config["batch_size"], config["seed"]) == (4, 320, 8, 7)
