.PHONY: bench

IMAGES ?= ../shared/data/flowers
IMAGE_PEERS := .venv-peers
IMAGE_BUILD := build/image

$(IMAGE_PEERS)/installed: requirements/bench-images.txt | install
	$(PYTHON) -m venv $(IMAGE_PEERS)
	$(IMAGE_PEERS)/bin/pip install -q --no-compile -r $<
	touch $@

bench: install $(IMAGE_PEERS)/installed  ## time image loading against torch and the peers, and draw the chart
	$(PYTHON) -m bench.images $(IMAGES) --peers $(IMAGE_PEERS)/bin/python --save $(IMAGE_BUILD)/results.json
	$(IMAGE_PEERS)/bin/python -m bench.images_chart $(IMAGE_BUILD)/results.json docs/images.svg
