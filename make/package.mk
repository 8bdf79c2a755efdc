# The sdist and the wheel, and trial installations of them. See CONTRIBUTING.md.

PACKAGE_VENV := .venv-package
INSTALL_PYTHONS ?= python3.11 python3.12 python3.13 conda:3.12

.PHONY: dist test-install

$(PACKAGE_VENV)/.installed: requirements/package.txt
	$(BASE_PYTHON) -m venv $(PACKAGE_VENV)
	$(PACKAGE_VENV)/bin/python -m pip install --quiet -r $<
	touch $@

dist: $(PACKAGE_VENV)/.installed
	PATH="$(abspath $(PACKAGE_VENV))/bin:$$PATH" python scripts/build_packages.py

test-install: dist
	$(PACKAGE_VENV)/bin/python scripts/check_install.py --pythons $(INSTALL_PYTHONS) $(INSTALL_FLAGS)
