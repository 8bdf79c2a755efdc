# Mixing, packing and token budgets.
.PHONY: test-machines bench-packing bench-language-scale

LANGUAGE ?= .venv-language
LANGUAGE_SITE := -c "import site; print(site.getsitepackages()[0])"

# It sees the main environment through a .pth file, so that torch is installed once.
$(LANGUAGE)/installed: requirements/language.txt | install-test
	$(PYTHON) -m venv --without-pip $(@D)
	$(PYTHON) $(LANGUAGE_SITE) > "$$($(@D)/bin/python $(LANGUAGE_SITE))/main.pth"
	$(@D)/bin/python -m pip install -q --no-compile -r $< -c requirements/test.txt
	touch $@

test-machines: install-test  ## lose one of two torchrun agents, each in namespaces of its own (needs root and iproute2)
	SHMLOADER_TEST_MACHINES=1 $(PYTHON) -m pytest -q tests/language/test_machines.py

bench-packing: install-test $(LANGUAGE)/installed  ## time packed rows from a memory map, beside Grain and Python packers
	$(LANGUAGE)/bin/python -m bench.packing $(PACKING_FLAGS)

bench-language-scale: install  ## time and weigh the samplers and Packed at 10 and 100 million documents
	$(PYTHON) -m bench.language_scale $(SCALE_FLAGS)
