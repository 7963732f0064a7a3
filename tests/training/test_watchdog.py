"""The watchdog that ends a rank after the failure of another."""

import os
import queue
from datetime import timedelta
from unittest.mock import Mock

import pytest
import torch
from helpers import fit_components, make_debug_config
from lightning.pytorch.callbacks import LambdaCallback
from torch import distributed as dist

import lightning_rl
from lightning_rl.training import watchdog
from lightning_rl.training.strategy import UnwrappedDDPStrategy
from lightning_rl.training.watchdog import RankWatchdog


@pytest.fixture
def exit_statuses(monkeypatch):
    statuses = queue.Queue()
    monkeypatch.setattr(watchdog, "os", Mock(_exit=statuses.put))
    monkeypatch.setattr(watchdog, "POLL_INTERVAL_SECONDS", 0.01)
    monkeypatch.setattr(watchdog, "EXIT_DELAY_SECONDS", 0.01)
    return statuses


def test_rank_waits_for_a_slow_rank_and_exits_when_it_raises(exit_statuses, capsys):
    store = dist.HashStore()
    rank_0, _ = RankWatchdog(store, 0, 2), RankWatchdog(store, 1, 2)
    with pytest.raises(queue.Empty):
        exit_statuses.get(timeout=0.2)
    rank_0.report_failure(ValueError())
    assert exit_statuses.get(timeout=10) == 1
    assert capsys.readouterr().err == "Rank 1 exits, because rank 0 raised ValueError.\n"


def test_rank_exits_without_a_heartbeat_of_the_next_rank(exit_statuses, monkeypatch, capsys):
    monkeypatch.setattr(watchdog, "HEARTBEAT_TIMEOUT_SECONDS", 0.05)
    RankWatchdog(dist.HashStore(), 2, 3)
    assert exit_statuses.get(timeout=10) == 1
    assert "rank 0 sent no heartbeat" in capsys.readouterr().err


def test_rank_exits_when_the_store_is_closed(exit_statuses, capsys):
    RankWatchdog(Mock(add=Mock(side_effect=dist.DistNetworkError())), 1, 2)
    assert exit_statuses.get(timeout=10) == 1
    assert "connection to rank 0 was lost" in capsys.readouterr().err


def test_strategy_reports_an_exception_and_does_not_limit_a_validation(monkeypatch):
    def raise_error(trainer, method):
        raise ZeroDivisionError

    monkeypatch.setattr(os, "environ", os.environ | {"MASTER_ADDR": "127.0.0.1"})
    monkeypatch.setattr("lightning_rl.training.strategy.RankWatchdog", watchdog_class := Mock())
    components = lightning_rl.build(**make_debug_config("dqn"))
    try:
        with pytest.raises(ZeroDivisionError) as error:
            fit_components(components, LambdaCallback(on_train_start=raise_error), strategy=UnwrappedDDPStrategy())
        assert dist.group.WORLD._get_backend(torch.device("cpu")).options._timeout == timedelta(days=1)
    finally:
        dist.destroy_process_group()
    watchdog_class().report_failure.assert_called_once_with(error.value)
