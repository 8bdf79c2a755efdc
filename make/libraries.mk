# Libraries that build their own loaders; see bench/README.md.
.PHONY: test-libraries bench-libraries

LIBRARIES := .venv-libraries
SITE_PACKAGES := -c "import site; print(site.getsitepackages()[0])"

# It sees the main environment through a .pth file, so that torch is installed once.
$(LIBRARIES)/installed: requirements/libraries.txt | install-test
	$(PYTHON) -m venv --without-pip $(@D)
	$(PYTHON) $(SITE_PACKAGES) > "$$($(@D)/bin/python $(SITE_PACKAGES))/main.pth"
	$(@D)/bin/python -m pip install -q --no-compile -r $< -c requirements/test.txt
	touch $@

test-libraries: install-test $(LIBRARIES)/installed  ## test enable() with timm, ultralytics, MONAI and others
	SHMLOADER_TEST_LIBRARIES=1 $(LIBRARIES)/bin/python -m pytest -q tests/libraries

bench-libraries: install-test $(LIBRARIES)/installed  ## time those libraries' loaders, and print the manual's table
	$(LIBRARIES)/bin/python -m bench.libraries $(IMAGES)
