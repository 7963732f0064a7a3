"""Load a run's policy, and export it as a `torch.export` program, an ONNX model or an MLflow model."""

from lightning_rl.export.mlflow_model import save_mlflow_model

__all__ = ["save_mlflow_model"]
