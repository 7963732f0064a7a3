"""Read a study's runs from MLflow, and write its tables and figures."""
