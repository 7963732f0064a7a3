ALGO ?= issa
PYTHON ?= python3
BIN := .venv/bin
PIP_INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt
GL_PACKAGES := libegl1 libegl-mesa0 libgl1-mesa-dri

ASSETS_URL ?= https://github.com/nicklashansen/dmcontrol-generalization-benchmark.git
ASSETS_COMMIT ?= ff9c0aa8d47685ed972414c67f1b7225e37ff85e
ASSETS_DIR := assets/dmcgb

# ENV is also the POSIX shell's startup file, so only a value on the make command line is used.
format_override = $(if $(filter command line,$(origin $(1))),$(2)=$($(1)))

.PHONY: train test test-all bench gpu ui doctor assets install gl format

train: install
	@$(BIN)/lightning-rl train algo=$(ALGO) $(call format_override,ENV,env) $(call format_override,SEED,seed) $(ARGS)

test: TEST_SELECTION := -m 'not slow'
test test-all: .venv/test-ready gl
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --num-workers 2
	$(BIN)/lint-imports
	$(BIN)/pytest -n 2 --dist worksteal $(TEST_SELECTION) $(ARGS)

bench: .venv/bench-ready gl
	@$(BIN)/python -m benchmarks $(ARGS)

# Needs a CUDA device.
gpu: .venv/test-ready gl
	$(BIN)/python -c 'import sys, torch; sys.exit(None if torch.cuda.is_available() else "No CUDA device was found.")'
	$(BIN)/pytest -k cuda tests/methods tests/nn tests/optim tests/integration/test_gpu_runs.py
	$(BIN)/python -m benchmarks gpu $(ARGS)

ui: .venv/ready
	@$(BIN)/lightning-rl ui $(ARGS)

doctor: install
	@$(BIN)/lightning-rl doctor

format: .venv/test-ready
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

# Downloads only the video clips of DMControl-GB, at a pinned commit.
assets:
	git init --quiet $(ASSETS_DIR)
	git -C $(ASSETS_DIR) config remote.origin.url $(ASSETS_URL)
	git -C $(ASSETS_DIR) sparse-checkout set --no-cone /src/env/data/video_easy/ /src/env/data/video_hard/
	git -C $(ASSETS_DIR) fetch --depth 1 --filter=blob:none origin $(ASSETS_COMMIT)
	git -C $(ASSETS_DIR) checkout --quiet --force $(ASSETS_COMMIT)

install: .venv/ready gl

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 13))' \
		|| { echo "lightning_rl needs Python 3.11 or 3.12. Try: make PYTHON=python3.12 ..." >&2; exit 2; }
	$(PYTHON) -m venv .venv

.venv/ready: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing into .venv. The first time takes a few minutes." >&2
	@$(PIP_INSTALL) --editable . >&2
	@touch $@

.venv/test-ready: .venv/ready
	$(PIP_INSTALL) --editable '.[test]'
	@touch $@

.venv/bench-ready: .venv/ready
	$(PIP_INSTALL) --editable '.[bench,onnx]'
	@touch $@

# Installs headless OpenGL. Without root access, prints the command and continues: classic control does not render.
gl:
	@command -v dpkg-query >/dev/null || exit 0; \
	[ "$$(dpkg-query -W -f='$${Status}\n' $(GL_PACKAGES) 2>/dev/null | grep -c 'ok installed')" = 3 ] && exit 0; \
	if [ "$$(id -u)" = 0 ]; then as_root=; elif sudo -n true 2>/dev/null; then as_root="sudo -n"; else as_root=false; fi; \
	{ $$as_root apt-get update -qq && $$as_root apt-get install -y -qq $(GL_PACKAGES); } >&2 \
		|| echo "Pixel tasks need headless OpenGL. Run: sudo apt-get install -y $(GL_PACKAGES)" >&2
