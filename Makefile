# Every target makes the virtualenv that it needs. Choose its Python with, say, `make test PYTHON=python3.13`.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# uv installs much faster than pip, and leaves it to Python to compile the few modules that get imported.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-jax lint verify verify-jax benchmark scores saved-models docs

# Train on CartPole, export, and play the .tflite file.
demo: $(VENV)/.base
	rm -rf build/demo
	$(BIN)/tfrl train ppo CartPole-v1 --steps 50000 --seed 0 --out build/demo
	$(BIN)/tfrl evaluate build/demo/agent.keras CartPole-v1
	$(BIN)/tfrl evaluate build/demo/policy.tflite CartPole-v1

# Everything on TensorFlow, and a part on JAX. The networks are tiny and compiling takes most of the time, so XLA skips
# its last optimisations, which halves that.
QUICK := --xla_backend_optimization_level=0
ON_TENSORFLOW := KERAS_BACKEND=tensorflow TF_NUM_INTRAOP_THREADS=1 \
	XLA_FLAGS="$(QUICK) --xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters=true"
ON_JAX := KERAS_BACKEND=jax XLA_FLAGS="$(QUICK) --xla_cpu_use_fusion_emitters=false"
test: $(VENV)/.dev
	$(MAKE) --no-print-directory -j 2 lint test-jax
	$(ON_TENSORFLOW) $(BIN)/pytest -q -n 2 --dist worksteal

test-jax: $(VENV)/.dev
	$(ON_JAX) $(BIN)/pytest -q -n 2 --dist worksteal -m "backends and not verify" tests/conformance tests/ops tests/envs

# On JAX, the whole conformance suite but its two longest grids, and every test marked `backends`.
verify-jax: $(VENV)/.dev
	$(ON_JAX) $(BIN)/pytest -q -n 2 --dist worksteal -m "" -k "not 150 and not 100000" tests/conformance
	$(ON_JAX) $(BIN)/pytest -q -n 2 --dist worksteal -m backends --ignore tests/conformance

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/python -m tests.structure

# Full grids, then learning thresholds: all of them, or `make verify ONLY=pendulum`. After an interruption or a failure,
# the whole run skips what has passed, unless the package, the tests' helpers or that test's own file has changed.
PASSED = build/verify-$(firstword $(shell git ls-files -z '*.py' '*.toml' ':!*/test_*.py' | xargs -0 cat | cksum)).txt
VERIFY = $(BIN)/python -m pytest -m verify -p tests.resuming
# Compiled code stays in memory until a process ends, so the grids run in three parts.
GRIDS = $(ON_TENSORFLOW) $(VERIFY) -q -n 2 --dist worksteal --resume=$(PASSED)
verify: $(VENV)/.torch
ifdef ONLY
	$(VERIFY) -v -s -k "$(ONLY)"
else
	$(GRIDS) tests/policies tests/export tests/networks
	$(GRIDS) $(addprefix --ignore=tests/,verify conformance policies export networks)
	$(GRIDS) tests/conformance
	TF_NUM_INTRAOP_THREADS=1 $(VERIFY) -q -n 2 --dist worksteal --resume=$(PASSED) -rfEP tests/verify
	rm $(PASSED)
endif

benchmark: $(VENV)/.benchmark .venv-peers/.installed
	$(BIN)/python benchmarks/speed.py .venv-peers/bin/python $(ARGS)

scores: $(VENV)/.benchmark
	$(BIN)/python -m benchmarks.scores $(ARGS)

docs: $(VENV)/.dev
	$(BIN)/sphinx-build --quiet --fail-on-warning docs build/site
	@echo "Open build/site/index.html"

saved-models: $(VENV)/.dev
	$(BIN)/python -m saved_models.rebuild $(ARGS)

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14))' || \
		{ echo "tfrl needs Python 3.11 to 3.13. Name one: make $(MAKECMDGOALS) PYTHON=python3.13"; exit 1; }
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q uv

EXTRAS_dev := [dev]
EXTRAS_benchmark := [atari,box2d,gymnax,mujoco]
$(VENV)/.base $(VENV)/.dev $(VENV)/.benchmark: $(VENV)/.%: pyproject.toml | $(BIN)/uv
	@echo "Installing into $(VENV). The first time, this takes a minute or so."
	$(BIN)/uv pip install -q --python $(BIN)/python -e ".$(EXTRAS_$*)"
	touch $@

$(VENV)/.torch: $(VENV)/.dev
	$(BIN)/pip install -q --no-compile torch==2.13.0
	$(BIN)/pip install -q --no-compile stable-baselines3==2.9.0
	touch $@

# PyTorch comes through pip, which may be set up for the CPU build. The CUDA build doubles the peers' memory.
.venv-peers/.installed: benchmarks/peers.txt | $(BIN)/uv
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install -q $(shell grep ^torch== $<)
	$(BIN)/uv pip install -q --compile-bytecode --python .venv-peers/bin/python -r $<
	touch $@
