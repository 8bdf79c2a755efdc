# `make demo` and `make test` do all set-up. Further targets are in make/, one topic a file.
VENV ?= .venv
BASE_PYTHON ?= python3
PYTHON := $(VENV)/bin/python
PYTEST := $(PYTHON) -m pytest -q -n 2
C_FILES := $(shell find csrc tests -name '*.[ch]')
TEST_REQUIREMENTS := $(wildcard requirements/test*.txt)
# These import whole frameworks and libraries, which would make every fork in the other tests slow.
HEAVY_TESTS := tests/docs tests/integrations tests/timeseries tests/tensors tests/language
LIBRARY_TESTS := tests/analysis tests/batched tests/cache tests/decoders tests/vision tests/whole
# Packages are compiled as they are first imported, which is far less work than compiling all.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-long install install-test lint lint-python lint-c format clean

demo: install
	$(PYTHON) -m bench.images --quick

test: install-test lint
	$(PYTEST) -m "not long" $(addprefix --ignore=,$(LIBRARY_TESTS) $(HEAVY_TESTS))
	$(PYTEST) -m "not long" $(LIBRARY_TESTS)
	$(PYTEST) -m "not long" --disable-warnings $(HEAVY_TESTS)

test-long: install-test
	$(PYTEST) -m long --disable-warnings

install: $(VENV)/.built
install-test: $(VENV)/.built $(VENV)/.test-requirements

lint: install-test
	$(MAKE) -j2 lint-python lint-c

lint-python: install-test
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy

lint-c: install-test
	$(VENV)/bin/clang-format --dry-run --Werror $(C_FILES)
	CFLAGS=-Werror $(PYTHON) setup.py -q build_ext --force -b build/lint -t build/lint

format: install-test
	$(PYTHON) -m ruff check --fix-only .
	$(PYTHON) -m ruff format .
	$(VENV)/bin/clang-format -i $(C_FILES)

clean:
	rm -rf build dist *.egg-info $(VENV)/.built
	find shmloader -name '*.so' -delete

$(VENV)/.created:
	sh scripts/system-packages.sh $(BASE_PYTHON)
	$(BASE_PYTHON) -m venv $(VENV)
	touch $@

$(VENV)/.built: $(VENV)/.created pyproject.toml setup.py requirements/test.txt $(filter csrc/%,$(C_FILES))
	$(PYTHON) -m pip install -q --no-compile -r requirements/test.txt -e '.[dev]'
	touch $@

$(VENV)/.test-requirements: $(VENV)/.built $(TEST_REQUIREMENTS)
	$(PYTHON) -m pip install -q --no-compile $(addprefix -r ,$(TEST_REQUIREMENTS))
	touch $@

-include make/*.mk
