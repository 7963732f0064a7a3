from unittest.mock import Mock

import pytest

from lightning_rl.config import RunSettings
from lightning_rl.evaluation.seeds import get_training_seed_limit
from lightning_rl.training import builder


@pytest.mark.parametrize("uint32_seeds", [False, True])
def test_teacher_stopping_seeds_are_outside_the_training_range(uint32_seeds):
    method = Mock(phases=[Mock(can_end_early=True)])
    stopping = builder._make_teacher_stopping(RunSettings(uint32_seeds=uint32_seeds), method, Mock(), {})
    assert min(stopping.seeds) >= get_training_seed_limit(uint32_seeds)
