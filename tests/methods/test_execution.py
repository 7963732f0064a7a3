"""Updates match the reference implementations, and traced and compiled updates match eager ones."""

import pytest
import torch
from helpers import ALGOS, ISSA_WITHOUT_RESNET, clone_weights, make_debug_config
from reference_drqv2 import ReferenceDrQV2
from reference_sac import ReferenceSAC

import lightning_rl
from lightning_rl import UsageError
from lightning_rl.config import resolve_config
from lightning_rl.data.batch import Batch, Observations
from lightning_rl.methods.dqn import DQN
from lightning_rl.optim import graph_capture
from lightning_rl.spaces import Spaces
from lightning_rl.sweeps.spec import read_study
from lightning_rl.training.builder import make_method

requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a GPU")
IMAGE_SIZE, HIDDEN_DIM, ACTION_DIM, BATCH_SIZE = 24, 32, 2, 16
PIXEL_SPACES = Spaces({"pixels": (3, IMAGE_SIZE, IMAGE_SIZE)}, ACTION_DIM)
TEACHER_ALGOS = "issa", "issa_plus"
TRACEABLE_SETTINGS = {
    "dqn": {"target_update_interval": 5, "max_grad_norm": 0.1, "dueling": False, "gradient_steps": 4},
    "svm_rfe": {},
    "ddqn_per": {"env": "toy_envs:DiscretePixelBandit-v0"},
    "sac": {"env": "toy_envs:StateOnlyBandit-v0"},
    "drq": {},
    "drqv2": {},
    "issa": ISSA_WITHOUT_RESNET | {"teacher_learner": "adam"},
    "dil": {},
    "issa_plus": {"teacher_learner": "adam", "teacher_fraction": 0.5, "finetune_fraction": 0},
}


@pytest.fixture
def traced_functions(monkeypatch):
    """Capture a graph on each function's second call, and collect the captured functions in a list."""
    functions, make_fx = [], graph_capture.make_fx
    monkeypatch.setattr(graph_capture, "CALLS_BEFORE_CAPTURE", 1)
    monkeypatch.setattr(graph_capture, "make_fx", lambda function: functions.append(function) or make_fx(function))
    return functions


def convert_projection_input(parameters):
    """Reorder the columns of the first weight from the package's [H, W, C] flattening to the reference's [C, H, W]."""
    first_weight, *other_parameters = parameters
    return [first_weight.unflatten(1, (-1, 32)).transpose(1, 2).flatten(1), *other_parameters]


def convert_critic(critic):
    """Split the batched twin layers into the reference's two networks."""
    head_parameters = [
        parameter[index].T if name.endswith("weight") else parameter[index, 0]
        for index in range(2)
        for name, parameter in critic.heads.named_parameters()
    ]
    return [*convert_projection_input(critic.projection.parameters()), *head_parameters]


def convert_actor_critic(encoder, agent):
    """Return copies of the parameters in the order and layout of the reference's state_dict."""
    parameters = [
        *encoder.parameters(),
        *convert_projection_input(agent.actor.parameters()),
        *convert_critic(agent.critic),
        *convert_critic(agent.critic_target),
    ]
    return [parameter.detach().clone() for parameter in parameters]


def convert_sac(agent):
    return [
        agent.log_temperature.detach().clone(),
        *convert_actor_critic(agent.encoder, agent),
        *(parameter.clone() for parameter in agent.encoder_target.parameters()),
    ]


def sample_transitions(device="cpu"):
    """Return random pixels, actions, rewards, discounts and next pixels."""
    shape = 2, BATCH_SIZE, 9, IMAGE_SIZE, IMAGE_SIZE
    pixels, next_pixels = torch.randint(256, shape, dtype=torch.uint8, device=device)
    action = torch.rand(BATCH_SIZE, ACTION_DIM, device=device)
    reward, discount = torch.rand(2, BATCH_SIZE, device=device)
    return pixels, action, reward, discount, next_pixels


def run_update(method, pixels, action, reward, discount, next_pixels):
    """Run one update through `training_step`, and return its metrics as floats."""
    batch = Batch(Observations({"pixels": pixels}), action, reward, discount, Observations({"pixels": next_pixels}))
    return convert_metrics({name: value for name, (value,) in method.training_step([batch])["history"].items()})


def convert_metrics(metrics):
    return {name: value.item() for name, value in metrics.items()}


def flatten_tensors(tensors):
    return torch.cat([tensor.cpu().flatten() for tensor in tensors])


def compute_relative_error(initial, actual, expected):
    """Return the distance from `actual` to `expected`, relative to the distance from `initial` to `expected`."""
    initial, actual, expected = map(flatten_tensors, (initial, actual, expected))
    return (actual - expected).norm() / (expected - initial).norm()


@pytest.mark.parametrize(
    ("precision", "execution", "device", "tolerance"),
    [
        ("float32", "eager", "cpu", 0.01),
        ("float32", "traced", "cpu", 0.01),
        ("bf16", "traced", "cpu", 0.3),
        pytest.param("float32", "eager", "cuda", 0.1, marks=requires_cuda),
        pytest.param("float32", "traced", "cuda", 0.1, marks=requires_cuda),
        pytest.param("bf16", "traced", "cuda", 0.3, marks=requires_cuda),
    ],
)
def test_drqv2_update_matches_reference_implementation(precision, execution, device, tolerance, traced_functions):
    settings = {"algo": "drqv2", "env": "toy_envs:PixelBandit-v0", "preset": "paper", "hidden_dim": HIDDEN_DIM}
    config = resolve_config(settings | {"precision": precision, "execution": execution})
    method = make_method(config, PIXEL_SPACES).to(device)
    reference = ReferenceDrQV2(ACTION_DIM, IMAGE_SIZE, HIDDEN_DIM, device)
    initial_weights = convert_actor_critic(method.encoder, method.agent)
    reference.load_state_dict(dict(zip(reference.state_dict(), initial_weights, strict=True)))
    for step in range(5):
        transitions = sample_transitions(device)
        method.position.progress = 0.04 * step
        torch.manual_seed(step)
        metrics = run_update(method, *transitions)
        torch.manual_seed(step)
        expected_metrics = reference.update(*transitions, method.settings.compute_stddev(0.04 * step))
        assert metrics == pytest.approx(convert_metrics(expected_metrics), abs=tolerance / 10)
    final_weights = convert_actor_critic(method.encoder, method.agent)
    assert compute_relative_error(initial_weights, final_weights, reference.state_dict().values()) < tolerance
    assert len(traced_functions) == (execution == "traced")


@pytest.mark.parametrize("execution", ["eager", "traced"])
def test_sac_update_matches_reference_implementation(execution, traced_functions):
    settings = {"algo": "sac", "env": "toy_envs:PixelBandit-v0", "preset": "paper", "precision": "float32"}
    settings |= {"encoder": "conv4", "feature_dim": 50, "hidden_dim": HIDDEN_DIM, "learning_rate": 1e-4}
    settings |= {
        "reward_scale": 0.5,
        "tau": 0.2,
        "encoder_tau": 0.6,
        "critic_projection_tau": 0.4,
        "temperature_lr": 0.05,
        "actor_update_interval": 2,
    }
    method = make_method(resolve_config(settings | {"execution": execution}), PIXEL_SPACES)
    reference, initial_weights = ReferenceSAC(ACTION_DIM, IMAGE_SIZE, method.settings), convert_sac(method.agent)
    reference.load_state_dict(dict(zip(reference.state_dict(), initial_weights, strict=True)))
    for step in range(6):
        transitions = sample_transitions()
        method.position.update_count = step
        torch.manual_seed(step)
        metrics = run_update(method, *transitions)
        torch.manual_seed(step)
        assert metrics == pytest.approx(convert_metrics(reference.update(*transitions, step)), abs=1e-3)
    weights = zip(initial_weights, convert_sac(method.agent), reference.state_dict().items(), strict=True)
    for initial, actual, (name, expected) in weights:
        assert compute_relative_error([initial], [actual], [expected]) < 0.02, name
    assert len(traced_functions) == (2 if execution == "traced" else 0)


def train_without_trainer(algo, execution, **overrides):
    """Return the final weights, and each iteration's metrics."""
    settings = make_debug_config(algo, execution=execution, **TRACEABLE_SETTINGS[algo] | overrides)
    components = lightning_rl.build(**settings)
    method, dataset = components.method.to(components.config.run.accelerator), components.stream
    metrics = []
    while not dataset.schedule.is_finished:
        if dataset.schedule.is_phase_finished:
            dataset.advance_phase()
        metrics += method.training_step(dataset.collect_iteration())["history"].items()
    return clone_weights(method), [(name, [value.item() for value in values]) for name, values in metrics]


def assert_matches_eager_training(algo, execution, device, tolerance, **overrides):
    settings = make_debug_config(algo, **TRACEABLE_SETTINGS[algo] | overrides)
    initial = clone_weights(lightning_rl.build(**settings).method)
    expected, _ = train_without_trainer(algo, "eager", accelerator=device, **overrides)
    actual, _ = train_without_trainer(algo, execution, accelerator=device, **overrides)
    names = [name for name, tensor in expected.items() if name in initial and tensor.is_floating_point()]
    tensor_lists = ([weights[name] for name in names] for weights in (initial, actual, expected))
    assert compute_relative_error(*tensor_lists) < tolerance


@pytest.mark.parametrize(
    ("algo", "precision"),
    [*((algo, "float32") for algo in TRACEABLE_SETTINGS), pytest.param("issa_plus", "bf16", marks=pytest.mark.slow)],
)
@pytest.mark.slow_for("ddqn_per", "drq", "dil", "issa")
def test_traced_training_is_bit_identical_to_eager(algo, precision, traced_functions):
    eager_weights, eager_metrics = train_without_trainer(algo, "eager", precision=precision, accelerator="cpu")
    traced_weights, traced_metrics = train_without_trainer(algo, "traced", precision=precision, accelerator="cpu")
    assert traced_functions
    torch.testing.assert_close(traced_weights, eager_weights, rtol=0, atol=0)
    assert traced_metrics == eager_metrics


def test_every_traceable_method_is_compared_with_eager_execution():
    for algo in set(ALGOS) - TRACEABLE_SETTINGS.keys() - {"ddqn"}:  # `ddqn_per` has the update of `ddqn`
        phases = make_method(resolve_config({"algo": algo}), Spaces({"pixels": (3, 92, 92)}, 1)).phases
        assert not any(phase.get_trace_key for phase in phases), f"Add {algo} to TRACEABLE_SETTINGS."


def test_dqn_subclass_can_disable_tracing():
    class UntracedDQN(DQN):
        get_trace_key = None

    (phase,) = UntracedDQN(
        Spaces({"vector": (3,)}, 2, discrete=True), DQN.Settings(normalize_observations=False)
    ).phases
    assert phase.get_trace_key is None


@pytest.mark.parametrize(("algo", "env"), [("sac", "Pendulum-v1"), ("drqv2", "space_envs:CameraAndJoint-v0")])
@pytest.mark.slow_for("drqv2")
def test_traced_update_reads_the_current_observation_statistics(algo, env, traced_functions):
    settings = {"env": env, "standardize_observations": True, "frames": 120, "accelerator": "cpu"}
    eager_weights, _ = train_without_trainer(algo, "eager", **settings)
    traced_weights, _ = train_without_trainer(algo, "traced", **settings)
    assert traced_functions
    assert any(tensor > 1 for name, tensor in eager_weights.items() if name.endswith("batch_count"))
    torch.testing.assert_close(traced_weights, eager_weights, rtol=0, atol=0)


@requires_cuda
@pytest.mark.parametrize("precision", ["float32", "bf16"])
@pytest.mark.parametrize(
    ("algo", "overrides"),
    [*((algo, {}) for algo in TRACEABLE_SETTINGS), *((algo, {"teacher_learner": "soap"}) for algo in TEACHER_ALGOS)],
)
def test_cuda_graph_training_matches_eager(algo, overrides, precision, traced_functions, monkeypatch):
    cuda_graphs, capture_graph = [], torch.cuda.graph
    monkeypatch.setattr(torch.cuda, "graph", lambda graph: cuda_graphs.append(graph) or capture_graph(graph))
    assert_matches_eager_training(algo, "traced", "cuda", 0.3, precision=precision, **overrides)
    assert cuda_graphs


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=requires_cuda)])
@pytest.mark.slow
def test_compiled_training_matches_eager(device, traced_functions, monkeypatch):
    if device == "cpu":  # Inductor takes a minute to compile a whole update; tests/optim runs it on a small function
        compile_function = torch.compile
        monkeypatch.setattr(
            torch, "compile", lambda *args, **kwargs: compile_function(*args, **kwargs, backend="aot_eager")
        )
    assert_matches_eager_training("svm_rfe", "compiled", device, 0.01)


@pytest.mark.parametrize(
    ("device", "execution"),
    [
        ("cpu", "traced"),
        *(pytest.param("cuda", execution, marks=requires_cuda) for execution in ("eager", "traced", "compiled")),
    ],
)
@pytest.mark.slow
def test_finished_run_can_be_extended_under_each_execution(device, execution, workdir, traced_functions):
    settings = make_debug_config("drqv2", accelerator=device, keep_replay=True, progress=False)
    result = lightning_rl.train(**settings, execution=execution)
    extended_result = lightning_rl.resume(result.run, frames=300, progress=False)
    assert extended_result.updates > result.updates
    assert extended_result.weights_sha256 != result.weights_sha256
    if device == "cpu":
        eager_run = lightning_rl.train(**settings, execution="eager").run
        eager_result = lightning_rl.resume(eager_run, frames=300, progress=False)
        assert extended_result.weights_sha256 == eager_result.weights_sha256
        assert len(traced_functions) == 2


def test_sweep_key_does_not_depend_on_execution():
    studies = [read_study(None, ["algo=dqn", f"execution={execution}"]) for execution in ("auto", "eager")]
    assert len({study.runs[0].key for study in studies}) == 1


def test_auto_execution_traces_only_long_single_device_runs_of_builtin_methods():
    def resolve_execution(**overrides):
        config = resolve_config({"algo": "sac", "env": "Pendulum-v1", "accelerator": "cpu"} | overrides)
        return make_method(config, Spaces({"vector": (3,)}, 1)).executor.execution

    assert resolve_execution() == "traced"
    assert resolve_execution(algo="lightning_rl.methods.sac:SAC") == "eager"
    assert resolve_execution(frames=500) == "eager"
    assert resolve_execution(devices=2) == "eager"
    assert resolve_execution(accelerator="cuda") == "traced"
    assert lightning_rl.build(**make_debug_config("dqn")).method.executor.execution == "eager"
    with pytest.raises(UsageError, match="one device"):
        resolve_execution(execution="traced", devices=2)


@pytest.mark.parametrize("algo", ["svea", "soda", "pad"])
def test_traced_execution_is_rejected_for_untraceable_updates(algo):
    with pytest.raises(UsageError, match="cannot be traced"):
        lightning_rl.build(**make_debug_config(algo, execution="traced"))


def test_only_compiled_execution_requires_cpp_compiler(workdir, monkeypatch, traced_functions):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CXX", raising=False)
    with pytest.raises(UsageError, match=r"C\+\+ compiler"):
        lightning_rl.train(**make_debug_config("dqn", execution="compiled", accelerator="cpu"))
    assert lightning_rl.train(**make_debug_config("dqn", execution="traced"), progress=False).updates
    assert traced_functions
