"""MLflow tracking: the client connection, and a Lightning logger that uploads in the background."""
