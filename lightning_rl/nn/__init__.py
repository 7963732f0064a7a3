"""Networks and loss functions. They depend on neither environments nor configuration."""
