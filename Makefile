VENV ?= .venv
AXE = $(VENV)/axe/package/axe.min.js
BIOME = node_modules/.bin/biome
# tests/conftest.py chooses the worker count. ARGS=-n0 runs the tests in one process.
PYTEST = $(VENV)/bin/python -m pytest --numprocesses auto --dist loadfile --no-loadscope-reorder --durations 15
# TORCH=cpu takes PyTorch's build without CUDA. The environment remembers it.
export TORCH

.PHONY: run install install-dev test test-fast test-js lint lint-frontend constraints

run: install
	@exec $(VENV)/bin/immlab serve $(ARGS)

install:
	@scripts/install $(VENV)

install-dev:
	@scripts/install $(VENV) test,lint

test: install-dev $(AXE) test-js
	IMMLAB_AXE=$(abspath $(AXE)) $(PYTEST) $(ARGS)

test-fast: install-dev test-js
	$(PYTEST) -m "not slow" $(ARGS)

test-js:
	node --test --test-reporter=dot "tests/js/**/*.test.js"

# mypy loads the settings, which make a home folder; this keeps it away from the real one.
lint: install-dev lint-frontend
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	IMMLAB_HOME=$(VENV)/lint-home $(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

# djangofmt cannot break a long tag or attribute value, so grep checks the line length.
lint-frontend: install-dev $(BIOME)
	$(BIOME) ci --error-on-warnings
	$(VENV)/bin/djangofmt --check templates
	$(VENV)/bin/djangofmt check templates
	! LC_ALL=C.UTF-8 grep -rnE '.{121}' templates

$(BIOME): package.json
	npm install --no-package-lock --no-audit --no-fund
	@touch $@

# Pins the latest release of every package in the tree, for all systems.
constraints:
	scripts/uv pip compile --quiet --upgrade --universal --all-extras --only-binary :all: --no-header --no-annotate \
		--python-version $$(cat .python-version) pyproject.toml --output-file constraints.txt

# Without npm, the accessibility tests are skipped.
$(AXE): | install-dev
	@mkdir -p $(VENV)/axe
	-cd $(VENV)/axe && npm pack --silent axe-core@4.14.2 && tar -xzf axe-core-*.tgz package/axe.min.js
