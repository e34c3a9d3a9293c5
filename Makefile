# Every target makes the virtualenv that it needs. Choose its Python with, say, `make test PYTHON=python3.13`.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# uv installs much faster than pip, and leaves it to Python to compile the few modules that get imported.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-tensorflow test-jax lint verify verify-jax benchmark suite scores scores-table scores-tests \
	saved-models docs

# Train on CartPole, export, and play the .tflite file.
demo: $(VENV)/.base
	rm -rf build/demo
	$(BIN)/tfrl train ppo CartPole-v1 --steps 50000 --seed 0 --out build/demo
	$(BIN)/tfrl evaluate build/demo/agent.keras CartPole-v1
	$(BIN)/tfrl evaluate build/demo/policy.tflite CartPole-v1

# The networks are tiny and compiling takes most of the time, so XLA skips its last optimisations, which halves that.
# Two processes fill two cores, so each has one thread for its arithmetic.
QUICK := --xla_backend_optimization_level=0
ONE_THREAD := TF_NUM_INTRAOP_THREADS=1 OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
ON_TENSORFLOW := KERAS_BACKEND=tensorflow $(ONE_THREAD) \
	XLA_FLAGS="$(QUICK) --xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters=true"
# Python 3.11 gets JAX 0.10. The newest JAX stops at this flag.
OLD_EMITTERS = $(if $(wildcard $(VENV)/lib/*/site-packages/jax-0.10.*),--xla_cpu_use_fusion_emitters=false)
ON_JAX = KERAS_BACKEND=jax $(ONE_THREAD) XLA_FLAGS="$(QUICK) $(OLD_EMITTERS)"
PYTEST := $(BIN)/pytest -q --durations=15
ON_TWO_CORES := -n 2 --dist worksteal
COST := $(BIN)/python -m tests.cost
TWO_AT_A_TIME := --no-print-directory --keep-going --jobs=2

# The linters, a part of the tests on JAX, and all that are not marked `verify` on TensorFlow.
test: $(VENV)/.dev
	$(COST) $(MAKE) $(TWO_AT_A_TIME) lint test-jax test-tensorflow

# XLA keeps compiled code until its process ends, so two halves in turn need half the memory.
HALF := tests/agents tests/backend tests/conformance tests/networks tests/policies tests/stored
test-tensorflow: $(VENV)/.dev
	$(ON_TENSORFLOW) $(PYTEST) $(ON_TWO_CORES) $(HALF)
	$(ON_TENSORFLOW) $(PYTEST) $(ON_TWO_CORES) $(addprefix --ignore=,$(HALF))

test-jax: $(VENV)/.dev
	$(ON_JAX) $(BIN)/pytest -q -m "backends and not verify" tests/conformance tests/ops tests/envs

# On JAX, the whole conformance suite but its two longest cases, and every other test marked `backends`.
verify-jax: $(VENV)/.dev
	$(ON_JAX) $(PYTEST) $(ON_TWO_CORES) -m "" -k "not more_spaces and not 100000" tests/conformance
	$(ON_JAX) $(PYTEST) $(ON_TWO_CORES) -m "backends and not scores" --ignore tests/conformance

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/python -m tests.structure

# The tests marked `verify`, without the long learning runs. `make verify ONLY=pendulum` picks by name, from those too.
# XLA keeps compiled code until its process ends, so each of these parts has its own process. A part leaves out the
# parts inside it, and the longest come first. `make verify/tests/export` runs one.
PARTS := tests/verify tests/export tests/conformance tests/conformance/test_spaces.py tests tests/agents \
	tests/networks tests/policies tests/verify/test_backends.py tests/verify/test_install.py tests/envs tests/backend \
	tests/stored tests/verify/test_sb3.py tests/verify/test_devices.py tests/verify/test_systems.py
verify: $(VENV)/.torch
ifdef ONLY
	$(BIN)/pytest -m verify -v -s -k "$(ONLY)"
else
	$(COST) $(MAKE) $(TWO_AT_A_TIME) --output-sync $(addprefix verify/,$(PARTS))
endif

verify/%: $(VENV)/.torch
	$(ON_TENSORFLOW) $(COST) $(PYTEST) -m "verify and not scores" $* $(addprefix --ignore=,$(filter $*/%,$(PARTS)))

# Learning takes longer than compiling here, so XLA keeps its optimisations. The tests print their scores.
verify/tests/verify: ON_TENSORFLOW := KERAS_BACKEND=tensorflow $(ONE_THREAD)
verify/tests/verify: PYTEST += -rfEP

benchmark: $(VENV)/.benchmark .venv-peers/.installed
	$(BIN)/python benchmarks/speed.py .venv-peers/bin/python $(ARGS)

suite: $(VENV)/.benchmark .venv-peers/.installed
	for venv in $(VENV) .venv-peers; do $(BIN)/uv pip install -q --python $$venv/bin/python -r benchmarks/suite.txt; done
	$(ONE_THREAD) $(BIN)/python benchmarks/suite.py .venv-peers/bin/python

# The table of published scores, and the tests marked `scores`. `make scores ARGS=dqn` makes only some rows of the table.
scores: $(VENV)/.benchmark $(VENV)/.dev
	$(MAKE) --no-print-directory --keep-going scores-table $(if $(ARGS),,scores-tests)

scores-table: $(VENV)/.benchmark
	$(BIN)/python -m benchmarks.scores $(ARGS)

scores-tests: $(VENV)/.dev
	$(ONE_THREAD) $(PYTEST) $(ON_TWO_CORES) -m scores -rfEP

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
	$(BIN)/uv pip install -q --python $(BIN)/python envpool==1.2.5
	touch $@

# PyTorch comes through pip, which may be set up for the CPU build. The CUDA build doubles the peers' memory.
.venv-peers/.installed: benchmarks/peers.txt | $(BIN)/uv
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install -q $(shell grep ^torch== $<)
	$(BIN)/uv pip install -q --compile-bytecode --python .venv-peers/bin/python -r $<
	touch $@
