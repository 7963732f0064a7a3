import torch
from torch import nn

from lightning_rl.data.phase import EpisodePosition
from lightning_rl.methods.components.backbone_features import CachedFeatures
from lightning_rl.methods.components.view_augmentation import ViewAugmentation

AUGMENTATION = ViewAugmentation(
    view_count=2, resample_interval=4, max_shift=2, color_jitter_std=0.5, max_overlay_alpha=0.3
)
POSITIONS = [EpisodePosition(episode_seed=7, step_index=step_index) for step_index in range(8)]


def make_identical_frames():
    return torch.randint(256, (1, 3, 40, 40), dtype=torch.uint8).repeat(len(POSITIONS), 1, 1, 1)


def test_view_parameters_are_constant_within_resample_interval():
    views = AUGMENTATION.generate_views(make_identical_frames(), POSITIONS)
    assert torch.equal(views[0], views[3])
    assert not torch.equal(views[3], views[4])
    assert not torch.equal(views[0, 0], views[0, 1])


def test_encode_views_stores_clean_view_first_and_flags_stacks_that_span_a_resample():
    pixels, identity_backbone = make_identical_frames(), nn.Unflatten(1, (1, 3))
    stored = CachedFeatures(identity_backbone, AUGMENTATION).encode_views({"pixels": pixels}, POSITIONS)
    assert stored.keys() == {"views", "aligned"}
    assert torch.equal(stored["views"][:, 0], pixels.bfloat16())
    assert stored["aligned"].tolist() == [True] * 4 + [False, False, True, True]
