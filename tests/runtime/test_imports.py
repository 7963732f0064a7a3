"""The import of torchmetrics without `scipy.signal`, with small modules in the place of both."""

import sys

import pytest
import torchmetrics  # noqa: F401

from lightning_rl.runtime import imports


@pytest.mark.parametrize(("statement", "is_imported"), [("signal.hamming", False), ("assert signal.VALUE == 3", True)])
def test_signal_module_is_imported_only_if_it_is_used(statement, is_imported, tmp_path, monkeypatch):
    (tmp_path / "slow_signal.py").write_text("VALUE = 3")
    (tmp_path / "torchmetrics.py").write_text(f"import slow_signal as signal\n{statement}")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(imports, "_SIGNAL_MODULE", "slow_signal")
    monkeypatch.delitem(sys.modules, "torchmetrics")
    imports.import_torchmetrics()
    del sys.modules["torchmetrics"]
    assert (sys.modules.pop("slow_signal", None) is not None) == is_imported
