"""The replay buffer, compared with a reference implementation on lists."""

import io

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lightning_rl.data.batch import Observations
from lightning_rl.data.replay.buffer import ReplayBuffer, ReplayObservations
from lightning_rl.errors import TrainingError

DISCOUNT = 0.5


@given(
    episode_specs=st.lists(st.tuples(st.integers(1, 6), st.booleans()), min_size=1, max_size=5),
    env_count=st.integers(1, 3),
    n_step=st.integers(1, 4),
    step_count=st.integers(1, 40),
)
def test_buffer_matches_reference_across_episode_ends_and_wraparound(episode_specs, env_count, n_step, step_count):
    capacity = 7 * env_count
    buffer = ReplayBuffer(capacity, n_step, DISCOUNT, np.random.default_rng(0))
    frames, episodes = [], []  # a frame's value is its index in `frames`, which holds its (episode, step)

    def add_frame(episode):
        frames.append((episode, len(episode["frames"])))
        episode["frames"].append(len(frames) - 1)
        return buffer.add_observations({"pixels": torch.full((1, 1, 1, 1), len(frames) - 1)})

    def start_episode():
        length, terminates = episode_specs[len(episodes) % len(episode_specs)]
        episodes.append({"frames": [], "length": length, "terminates": terminates})
        return episodes[-1], add_frame(episodes[-1])

    running = [start_episode() for _ in range(env_count)]
    for _ in range(step_count):
        for env_index, (episode, index) in enumerate(running):
            frame, next_index = episode["frames"][-1], add_frame(episode)
            done = np.array([len(episode["frames"]) > episode["length"]])
            terminated = done & episode["terminates"]
            buffer.add_transitions(index, torch.tensor([frame]), np.array([frame]), terminated, done, next_index)
            running[env_index] = start_episode() if done else (episode, next_index)

    def get_stack(episode, step):
        return [episode["frames"][max(0, step - offset)] for offset in (2, 1, 0)]

    expected = {}
    for frame, (episode, step) in enumerate(frames):
        window = min(n_step, len(episode["frames"]) - 1 - step)
        if window and get_stack(episode, step)[0] >= len(frames) - capacity:
            reward = sum(DISCOUNT**k * episode["frames"][step + k] for k in range(window))
            discount = 0 if episode["terminates"] and step + window == episode["length"] else DISCOUNT**window
            expected[frame] = get_stack(episode, step), reward, discount, get_stack(episode, step + window)

    assert buffer.is_sampleable.sum() == len(expected)
    if expected:
        batch = buffer.sample(600)
        obs, next_obs = (stacks["pixels"].flatten(1).tolist() for stacks in (batch.obs, batch.next_obs))
        transitions = zip(obs, batch.reward.tolist(), batch.discount.tolist(), next_obs, strict=True)
        assert dict(zip(batch.action.tolist(), transitions, strict=True)) == expected


def test_state_dict_holds_only_used_entries_and_copies_nothing():
    buffer = ReplayBuffer(10_000, 1, 0.99, np.random.default_rng(0))
    buffer.add_observations({"pixels": torch.zeros(100, 3, 84, 84, dtype=torch.uint8)})
    state = buffer.state_dict()
    torch.save(state, file := io.BytesIO())
    assert file.tell() < 100 * 23_000
    assert state["observations"]["pixels"][0].data_ptr() == buffer.observations["pixels"].data_ptr()


def test_saved_storages_are_bounded_and_restore_the_buffer(monkeypatch):
    """The largest storage is the host memory that saving from a GPU requires."""
    monkeypatch.setattr("lightning_rl.data.replay.buffer.MAX_CHUNK_BYTES", 100)
    buffer, restored = (ReplayBuffer(20, 1, 0.99, np.random.default_rng(0)) for _ in range(2))
    buffer.add_observations({"vector": torch.rand(8, 8)})
    torch.save(buffer.state_dict(), file := io.BytesIO())
    state = torch.load(io.BytesIO(file.getvalue()))
    assert [chunk.untyped_storage().nbytes() for chunk in state["observations"]["vector"]] == [96, 96, 64]
    restored.load_state_dict(state, torch.device("cpu"))
    assert torch.equal(restored.observations["vector"][:8], buffer.observations["vector"][:8])


def test_gather_view_stacks_the_selected_view_of_a_stacked_key():
    buffer = ReplayBuffer(8, 1, 0.99, np.random.default_rng(0))
    buffer.set_stacked_keys(["features"])
    first, second = (buffer.add_observations({"features": torch.tensor([views])}) for views in ([1, 2], [3, 4]))
    not_done = np.array([False])
    buffer.add_transitions(first, torch.tensor([0]), np.zeros(1), not_done, not_done, second)
    assert ReplayObservations(buffer, second).gather_view("features", 1).tolist() == [[2, 2, 4]]


def test_gathered_observations_reject_buffer_queries():
    with pytest.raises(TrainingError, match="execution=eager"):
        Observations({"vector": torch.zeros(2, 1)}).get_successors()
