"""The dataset, its collector and its schedule, on environments that count their steps."""

import dataclasses

import pytest
import torch
from helpers import make_debug_config
from torch.utils.data import DataLoader

import lightning_rl

COUNTER = {"env": "toy_envs:Counter-v0", "n_step": 1, "discount": 0.5}


def make_dataset(**overrides):
    return lightning_rl.build(**make_debug_config("ddqn", **overrides)).stream


def test_time_limits_bootstrap_and_resets_are_not_stored_as_transitions():
    dataset = make_dataset(**COUNTER)
    for _ in range(20):
        dataset.collect_iteration()
    batch = dataset.collector.replay_buffer.sample(300)
    (episode_id, step), (next_episode_id, next_step) = batch.obs["vector"].T, batch.next_obs["vector"].T
    assert torch.equal(episode_id, next_episode_id)
    assert torch.equal(step + 1, next_step)
    assert set(next_step.tolist()) == {1, 2, 3}
    assert set(batch.discount.tolist()) == {0.5}
    assert {episode.total_reward for episode in dataset.collector.episodes} == {3}


def test_episodes_at_a_phase_frame_limit_bootstrap_and_are_not_logged():
    dataset = make_dataset(**COUNTER, num_envs=4)
    overrides = {"get_episode_frame_limit": [None, 1, 2, 3].__getitem__, "update_every": 24}
    dataset.schedule.phases[0] = dataclasses.replace(dataset.schedule.phase, **overrides)
    dataset.collect_iteration()  # six steps in each environment
    buffer = dataset.collector.replay_buffer
    steps = buffer.observations["vector"][: len(buffer), 1]
    assert [(steps == step).sum() for step in (1, 2, 3)] == [2 + 6 + 3 + 2, 2 + 3 + 2, 2 + 2]
    assert [episode.total_reward for episode in dataset.collector.episodes] == [3] * 4
    assert set(buffer.sample(300).discount.tolist()) == {0.5}


@pytest.mark.parametrize(
    ("action_repeat", "frames_after_success", "frame_limit", "expected_frames"),
    [(1, 0, None, 2), (1, 3, None, 5), (1, 3, 4, 4), (3, 2, None, 6)],
)
def test_episode_is_truncated_after_its_first_success(
    action_repeat, frames_after_success, frame_limit, expected_frames
):
    dataset = make_dataset(**COUNTER, env_kwargs={"length": 30}, action_repeat=action_repeat)  # succeeds at frame 2
    overrides = {"frames_after_success": frames_after_success, "get_episode_frame_limit": lambda _: frame_limit}
    dataset.schedule.phases[0] = dataclasses.replace(dataset.schedule.phase, update_every=24, **overrides)
    dataset.collect_iteration()
    buffer = dataset.collector.replay_buffer
    frame_counts = buffer.observations["vector"][: len(buffer), 1]
    assert frame_counts.max() == expected_frames
    assert (frame_counts == expected_frames).sum() >= 4  # later episodes have the same length
    assert set(buffer.sample(100).discount.tolist()) == {0.5}


def test_success_within_an_action_repeat_is_recorded():
    dataset = make_dataset(**COUNTER, action_repeat=3)
    dataset.collect_iteration()
    assert {(episode.length, episode.success) for episode in dataset.collector.episodes} == {(1, 1)}


@pytest.mark.parametrize(("update_every", "gradient_steps", "expected"), [(1, 1, 208), (3, 2, 138), (16, 4, 52)])
def test_update_count_follows_agent_steps(update_every, gradient_steps, expected):
    dataset = make_dataset(num_envs=4, update_every=update_every, gradient_steps=gradient_steps)
    assert sum(1 for batches in dataset for _ in batches) == expected == dataset.agent.updates
    assert dataset.frames == 240


def test_sb3_zoo_preset_makes_as_many_updates_as_stable_baselines3():
    schedule = lightning_rl.build(algo="dqn", preset="sb3_zoo").stream.schedule
    schedule.restart_warmup()
    schedule.vector_step_count = schedule.phase_ends[-1]
    assert schedule.count_due_updates() == 24_704


def test_dataloader_workers_are_rejected():
    with pytest.raises(lightning_rl.UsageError, match="stale weights"):
        next(iter(DataLoader(make_dataset(), batch_size=None, num_workers=1)))


@pytest.mark.parametrize(("overlap_collection", "expected_during_updates"), [(False, 4), (True, 2)])
def test_overlapped_step_is_stored_after_the_batches(overlap_collection, expected_during_updates):
    dataset = make_dataset(update_every=2, warmup_frames=0, overlap_collection=overlap_collection)
    assert len(list(dataset.collect_iteration())) == 1  # the first step is never overlapped: nothing could be sampled
    buffer = dataset.collector.replay_buffer
    assert [buffer.is_sampleable.sum() for _ in dataset.collect_iteration()] == [expected_during_updates]
    assert buffer.is_sampleable.sum() == 4


def test_state_includes_overlapped_step_when_batches_are_skipped():
    dataset = make_dataset(update_every=4, overlap_collection=True)
    dataset.collect_iteration()
    assert [len(env["actions"]) for env in dataset.state_dict()["experience"]["envs"]] == [2, 2]


def test_warmup_gradient_steps_are_made_without_warmup_frames():
    datasets = [make_dataset(warmup_frames=0, warmup_gradient_steps=steps) for steps in (0, 5)]
    batch_counts = [len(list(dataset.collect_iteration())) for dataset in datasets]
    assert batch_counts[1] == batch_counts[0] + 5
