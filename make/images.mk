.PHONY: test-pillow-versions

PILLOW_VERSIONS := pillow==10.0.0 pillow

# Each version goes into a folder of its own, which the tests find before the environment's Pillow.
test-pillow-versions: install-test  ## run the image tests on the oldest and the newest Pillow
	set -e; for version in $(PILLOW_VERSIONS); do \
		folder=$(abspath build/pillow)/$$version; rm -rf $$folder; \
		$(PYTHON) -m pip install -q --no-compile --no-deps --target $$folder $$version; \
		PYTHONPATH=$$folder $(PYTHON) -c "import PIL; print('Pillow', PIL.__version__)"; \
		PYTHONPATH=$$folder $(PYTHON) -m pytest -q tests/vision; \
	done
