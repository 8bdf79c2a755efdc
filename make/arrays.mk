.PHONY: bench-arrays test-batched test-batched-pythons

# Commands or paths, each of another version. Bytecode differs from one to the next.
OTHER_PYTHONS ?= python3.12 python3.13 python3.14
OTHER_VENVS ?= .venv-python
BODIES ?= 5000
print-dependencies = import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")

bench: bench-arrays

bench-arrays: install-test  ## time datasets over arrays and tables against torch and a gather by hand
	$(PYTHON) -m bench.arrays

test-batched: install-test  ## compare many generated __getitem__ bodies with single samples
	SHMLOADER_EXAMPLES=$(BODIES) $(PYTHON) -m pytest -q tests/batched/test_generated.py

# They need no install of their own: the extensions are built in place, for any Python from 3.11.
# Without torch, the test compares `Loader` with a plain loop. MORE=torch adds torch's loader.
test-batched-pythons: test-batched  ## the same on OTHER_PYTHONS, by default 3.12 to 3.14
	set -e; for python in $(OTHER_PYTHONS); do \
		venv=$(OTHER_VENVS)-$$($$python -c 'import sysconfig; print(sysconfig.get_python_version())'); \
		test -d $$venv || $$python -m venv $$venv; \
		$$python -c '$(print-dependencies)' > $$venv/dependencies.txt; \
		$$venv/bin/python -m pip install -q --no-compile -r $$venv/dependencies.txt \
			h5py hypothesis pandas pytest pytest-timeout $(MORE); \
		SHMLOADER_EXAMPLES=$(BODIES) $$venv/bin/python -m pytest -q tests/batched/test_generated.py; \
	done
