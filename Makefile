PYTHON ?= python3
BIN := .venv/bin
RUNTIME := .venv/.runtime
DEV := .venv/.dev
PEERS := tests/peers/node_modules/.installed
LOCAL_MODEL := build/local-model

export PATH := $(CURDIR)/build/node/bin:$(PATH)

.PHONY: conformance test test-slow test-install test-agents test-local-model soak lint golden lock bench peers clean

conformance: $(RUNTIME)
	$(BIN)/harness conformance $(if $(ENGINE),--engine $(ENGINE))

test: $(DEV) peers
	$(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder

test-slow: $(DEV) peers
	$(BIN)/pytest -m 'slow and not soak and not agents' -n 3 --dist loadfile --no-loadscope-reorder

test-install: $(DEV)
	$(BIN)/pytest -m 'install and not soak' -n 2 --dist worksteal

test-agents: $(DEV)
	$(BIN)/pytest -m 'agents and not soak' -n 2

test-local-model: $(DEV) $(LOCAL_MODEL)/llama/bin/llama-server $(LOCAL_MODEL)/model.gguf
	$(BIN)/pytest -m local_model tests/local_model

soak: $(DEV) peers
	$(BIN)/pytest -m soak --timeout 3600

lint: $(DEV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

golden: $(DEV)
	$(BIN)/pytest tests/conformance/bridge/test_recordings.py -m slow --snapshot-update

# What gets installed into sandboxes. It needs npm.
lock: $(DEV)
	cd harness/adapters/deepagents && $(CURDIR)/$(BIN)/uv pip compile --quiet --universal --python-version 3.11 \
		--fork-strategy fewest --no-header --no-annotate requirements.in -o requirements.txt
	$(BIN)/python -m harness.adapters.acp.refresh_locks

bench: $(DEV) $(PEERS)
	$(BIN)/python -m benchmarks

# Without npm, the tests that need upstream's packages skip.
peers: $(if $(shell PATH="$(PATH)" command -v npm),$(PEERS))

clean:
	rm -rf .venv build tests/peers/node_modules

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check uv

$(RUNTIME): pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv --editable .
	@touch $@

$(DEV): $(RUNTIME)
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv --group dev
	@touch $@

$(LOCAL_MODEL)/llama/bin/llama-server:
	micromamba create --quiet --yes --prefix $(CURDIR)/$(LOCAL_MODEL)/llama --channel conda-forge 'llama.cpp=*=cpu*'

$(LOCAL_MODEL)/model.gguf: tests/local_model/convert.py | $(DEV)
	$(BIN)/uv run --quiet --no-project --isolated --with gguf==0.19.0 --with huggingface-hub \
		python $< HuggingFaceTB/SmolLM2-135M-Instruct $@

$(PEERS): tests/peers/package.json
	cd tests/peers && npm install --silent --no-audit --no-fund
	@touch $@
