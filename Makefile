# `make` sets everything up and trains CartPole. Each target installs what it needs into .venv.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: train install test test-lowest lint kills bench bench-quick bench-learning bench-field
.PHONY: bench-pixels bench-logged has-gpu test-gpu bench-gpu

train: install
	$(BIN)/dqn train --env CartPole-v1

install: .venv/installed

test: .venv/installed-dev
	$(BIN)/pytest -q -n auto --dist worksteal

test-lowest: .venv-lowest/installed
	.venv-lowest/bin/python .ci/as_a_user.py

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

kills: .venv/installed-dev
	$(BIN)/python -m benchmarks.kills

bench: .venv/installed-dev .venv-peers/installed
	$(BIN)/python -m benchmarks
	$(BIN)/python -m benchmarks.cores

bench-quick: .venv/installed-dev
	$(BIN)/python -m benchmarks --only ours

bench-learning: .venv/installed-dev
	$(BIN)/python -m benchmarks.learning
	$(BIN)/python -m benchmarks.field_ablation
	$(BIN)/python -m benchmarks.held_out

bench-field: .venv/installed-dev .venv-peers/installed
	$(BIN)/pip install -q -e '.[bench]'
	$(BIN)/python -m benchmarks.field

bench-pixels: .venv/installed-dev
	$(BIN)/python -m benchmarks.minatar
	$(BIN)/python -m benchmarks.host
	$(BIN)/python -m benchmarks.pong

bench-logged: .venv/installed-dev .venv-d3rlpy/installed
	$(BIN)/python -m benchmarks.logged

has-gpu: .venv/installed-dev
	@$(BIN)/python -c "import sys, torch; torch.cuda.is_available() or sys.exit('torch finds no GPU.')"

test-gpu: has-gpu
	$(BIN)/pytest -q -m gpu

bench-gpu: has-gpu .venv-peers/installed
	$(BIN)/python -m benchmarks.gpu

# PyPI's torch for Linux brings gigabytes of CUDA, so without an NVIDIA GPU look for a CPU build:
# first among pip's own sources, then at PyTorch's.
TORCH := torch==2.13.0
.venv/torch .venv-lowest/torch .venv-peers/torch .venv-d3rlpy/torch:
	$(PYTHON) -m venv $(@D)
	@if [ "$$(uname)" = Linux ] && ! command -v nvidia-smi >/dev/null; then \
		$(@D)/bin/pip install -q $(TORCH)+cpu 2>/dev/null || \
		$(@D)/bin/pip install -q $(TORCH) --index-url https://download.pytorch.org/whl/cpu || true; \
	fi
	touch $@

.venv/installed: pyproject.toml .venv/torch
	$(BIN)/pip install -q -e .
	touch $@

.venv/installed-dev: pyproject.toml .venv/torch
	$(BIN)/pip install -q -e '.[dev]'
	touch $@ .venv/installed

.venv-lowest/installed: pyproject.toml .ci/lowest_pins.py .venv-lowest/torch
	.venv-lowest/bin/python .ci/lowest_pins.py > .venv-lowest/pins.txt
	.venv-lowest/bin/pip install -q --no-compile -c .venv-lowest/pins.txt -e '.[all]'
	touch $@

.venv-peers/installed: benchmarks/peers/requirements.txt .venv-peers/torch
	.venv-peers/bin/pip install -q -r $<
	touch $@

.venv-d3rlpy/installed: .venv-d3rlpy/torch
	.venv-d3rlpy/bin/pip install -q d3rlpy==2.8.1
	touch $@
