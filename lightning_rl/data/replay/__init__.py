"""Experience replay: the buffer, prioritized sampling and admission filters."""
