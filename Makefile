PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test-quick test lint format

run: .venv/product  ## Set up, then start the demo. Pass its flags as ARGS="--exit".
	$(BIN)/hardshot demo $(ARGS)

test-quick: .venv/tools  ## Set up, then run the in-process tests. Pass pytest's flags as ARGS="-k svm".
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 -m "not slow" $(ARGS)

# Many of these wait for other processes, so three workers suit even two cores.
test: .venv/tools  ## The same for all tests, with real processes, servers and a browser.
	$(BIN)/pytest --numprocesses 3 $(ARGS)

lint: .venv/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/tools
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Hardshot needs Python 3.11 or newer. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/product: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable '.[dicom,heic]'
	touch $@

# qpth, the SVM tests' oracle, pins a numpy that it does not need.
.venv/tools: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable '.[dicom,heic,s3,dev]'
	$(BIN)/pip install --no-deps 'qpth==0.0.18'
	touch .venv/product $@
