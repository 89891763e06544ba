PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
# The directory with accuracy/, suite/ and files/; see docs/benchmarks.md.
DATA ?= ../shared
LOWEST ?= .lowest

.PHONY: install demo test test-slow test-lowest lint bench bench-accuracy bench-suite bench-demand bench-inventory bench-scale bench-features peers

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/forecast train configs/demo.yaml
	$(BIN)/forecast predict --run latest

test: install
	$(BIN)/pytest --quiet --numprocesses 2

test-slow: install
	$(BIN)/pytest --quiet --numprocesses 2 -m slow

test-lowest: $(LOWEST)/installed
	$(LOWEST)/bin/pytest --quiet --numprocesses 2 -m "not external" $(ARGS)

# Each dependency at its lower bound. What they need in turn, and the test tools, are the newest that fit.
$(LOWEST)/installed: pyproject.toml
	$(PYTHON) -m venv $(LOWEST)
	$(LOWEST)/bin/pip install --quiet uv
	$(LOWEST)/bin/uv pip compile --quiet --python $(LOWEST) --resolution lowest-direct --no-deps --extra serve $< > $(LOWEST)/bounds.txt
	$(LOWEST)/bin/uv pip install --quiet --python $(LOWEST) --constraints $(LOWEST)/bounds.txt --editable ".[dev]"
	touch $@

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python -m benchmarks.against_fit $(DATA)

bench-accuracy: install
	$(BIN)/python -m benchmarks.accuracy $(DATA) $(ARGS)

bench-suite: install
	$(BIN)/python -m benchmarks.suite $(DATA) $(ARGS)

bench-demand: install
	$(BIN)/python -m benchmarks.demand $(DATA) $(ARGS)

bench-inventory: install
	$(BIN)/python -m benchmarks.inventory $(DATA) $(ARGS)

bench-scale: install
	$(BIN)/python -m benchmarks.scale $(ARGS)

bench-features: install
	$(BIN)/python -m benchmarks.features $(ARGS)

# The other tools need older libraries than this project, and than each other.
peers: .peers/autogluon/installed .peers/neural/installed

# AutoGluon has no release for Python 3.14.
.peers/autogluon/installed: PYTHON = python3.13

.peers/%/installed: benchmarks/peers/%.txt
	$(PYTHON) -m venv .peers/$*
	.peers/$*/bin/pip install --quiet --requirement $<
	touch $@
