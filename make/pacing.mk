# Sample seeding and workers that manage themselves.
.PHONY: test-seeding bench-pacing

PACING := .venv-pacing
PACING_SITE := -c "import site; print(site.getsitepackages()[0])"

# It sees the main environment through a .pth file, so that torch is installed once.
$(PACING)/installed: requirements/pacing.txt | install-test
	$(PYTHON) -m venv --without-pip $(@D)
	$(PYTHON) $(PACING_SITE) > "$$($(@D)/bin/python $(PACING_SITE))/main.pth"
	$(@D)/bin/python -m pip install -q --no-compile -r $< -c requirements/test.txt
	touch $@

test-seeding: install-test $(PACING)/installed  ## test sample seeding at length, with albumentations and torchrun
	SHMLOADER_TEST_SEEDING=1 $(PACING)/bin/python -m pytest -q tests/seeding

bench-pacing: install-test $(PACING)/installed  ## time stragglers, slow storage and "auto", beside Grain and SPDL
	$(PACING)/bin/python -m bench.pacing $(PACING_FLAGS)
