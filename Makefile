# Every target makes the virtual environment that it needs. PYTHON must be 3.11 or later.
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin

# Outside the checkout, since the newest torch takes several GB.
NEWEST ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/gradmend/newest
LIBRARIES ?= $(dir $(NEWEST))libraries

.PHONY: test test-newest test-libraries lint demo rules benchmark vsix clean

test: lint
	"$(BIN)/python" -m compileall -q codemods gradmend verifier  # many tests start a process, and CI may write no bytecode
	"$(BIN)/python" -m pytest -q -n auto

test-newest: $(VENV)/.installed
	"$(BIN)/uv" venv --quiet --allow-existing --python "$(BIN)/python" "$(NEWEST)"
	echo torch > "$(NEWEST)/unpinned.txt"
	"$(BIN)/uv" pip install --quiet --compile-bytecode --python "$(NEWEST)" --upgrade-package torch --overrides "$(NEWEST)/unpinned.txt" --editable ".[dev]"
	"$(NEWEST)/bin/python" -c 'import torch; print("torch", torch.__version__)'
	"$(NEWEST)/bin/python" -m pytest -q -n auto tests/verifier $(shell find tests/codemods -name 'test_table*.py')

test-libraries: $(VENV)/.installed
	"$(BIN)/uv" venv --quiet --allow-existing --python "$(BIN)/python" "$(LIBRARIES)"
	"$(BIN)/uv" pip install --quiet --python "$(LIBRARIES)" --requirements tests/libraries/requirements.txt --editable .
	GRADMEND_REAL_LIBRARIES=1 HF_HUB_OFFLINE=1 "$(LIBRARIES)/bin/python" -m pytest -q tests/libraries

lint: $(VENV)/.installed
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports" --no-cache

# Works on a copy. `fix --diff` exits with 1 because there is a diff.
demo: $(VENV)/.installed
	@scratch=$$(mktemp -d) && trap 'rm -rf "$$scratch"' EXIT && \
	cp -R fixtures/demo/. "$$scratch" && cd "$$scratch" && export PATH="$(BIN):$$PATH" && \
	printf '\n$$ gradmend fix --diff\n' && { gradmend fix --diff; test $$? -eq 1; } && \
	printf '\n$$ gradmend fix --exercise layers.py\n' && gradmend fix --exercise layers.py && \
	printf '\n$$ gradmend fix --run "python train.py"\n' && gradmend fix --run "python train.py"

rules: $(VENV)/.installed
	"$(BIN)/python" docs/generate_rules.py > docs/rules.md.new && mv docs/rules.md.new docs/rules.md

benchmark: $(VENV)/.installed build/corpus/.installed build/frameworks/.installed
	"$(BIN)/python" -m benchmarks.accuracy
	"$(BIN)/python" -m benchmarks.check build/corpus
	"$(BIN)/python" -m benchmarks.editor build/corpus
	PYTHONPATH="$(abspath build/frameworks)" "$(BIN)/python" -m benchmarks.verify

vsix:
	cd editors/vscode && npm install --no-audit --no-fund && npm run package

clean:
	rm -rf .venv build dist *.egg-info editors/vscode/node_modules editors/vscode/*.vsix

$(VENV)/.installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "gradmend needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv "$(VENV)"
	"$(BIN)/python" -m pip install --quiet --editable ".[dev]"
	touch "$@"

build/corpus/.installed: | $(VENV)/.installed
	"$(BIN)/python" -m pip install --quiet --no-deps --no-compile --target build/corpus timm==1.0.32 transformers==5.27.1
	touch "$@"

build/frameworks/.installed: | $(VENV)/.installed
	"$(BIN)/python" -m pip install --quiet --no-deps --target build/frameworks lightning==2.6.6 lightning-utilities==0.15.3 torchmetrics==1.9.0 tqdm==4.70.2
	touch "$@"
