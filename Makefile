PYTHON ?= python3
BIN := .venv/bin
# Compiling all of torch and transformers takes minutes. Python compiles and keeps what it imports.
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --no-compile -c constraints.txt
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test bench reference

install: .venv/installed

demo: install
	@$(BIN)/manyturn demo

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses 2 --dist loadfile

bench: .venv/installed-dev
	@for script in benchmarks/[a-z]*.py; do echo "== $$script"; $(BIN)/python $$script || exit; done

reference: .venv/installed-dev
	$(BIN)/python docs/make_reference.py

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"manyturn needs Python 3.11 or later. Name one, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) -e '.[local]'
	@touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) -e '.[train,embed,images,language,mcp,parquet,piper,ray,dev]'
	@# These pin old versions of our own dependencies, and the parts that we use need no others.
	$(INSTALL) --no-deps --ignore-requires-python gem-llm bfcl-eval
	@touch $@ .venv/installed
