# `make demo` and `make test` do all their own set-up, in .venv.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-sweeps test-opengl test-units test-shaders test-limits test-install test-peers examples lint format adapter

demo: .venv/dawn adapter
	$(BIN)/opwright train

test: .venv/dev adapter
	$(BIN)/pytest -q --numprocesses auto --maxprocesses 8 --dist worksteal

test-sweeps: .venv/dev adapter
	$(BIN)/pytest -q --numprocesses 2 --dist worksteal -m sweep

test-opengl: .venv/dev
	OPWRIGHT_ADAPTER=OpenGL $(BIN)/pytest -q --numprocesses 2 -m smoke --ignore tests/ops/test_schema_ops.py

# Dawn, on a lavapipe that is new enough to have matrix units. Dawn's bounds checks are on, as on any software adapter.
test-units: .venv/dev .venv/dawn .venv/lavapipe
	OPWRIGHT_BACKEND=dawn VK_ICD_FILENAMES=$$(ls $(CURDIR)/.venv/lavapipe/share/vulkan/icd.d/lvp_icd.*.json) \
		$(BIN)/pytest -q --numprocesses 2 --dist worksteal -m 'smoke or units or both_runtimes'

# Tint validates what Apple, AMD, Intel, NVIDIA, DirectX and minimal adapters would be given.
test-shaders: .venv/dev .venv/dawn
	$(BIN)/pytest -q -m shaders tests/shaders

# Each op's values, training and decoding, within the limits that every WebGPU adapter has.
test-limits: .venv/dev
	OPWRIGHT_ADAPTER=OpenGL OPWRIGHT_LIMITS=webgpu $(BIN)/pytest -q --numprocesses 2 -m 'smoke or limits' \
		tests/ops/test_schema_ops.py tests/runtime/test_capture.py tests/training/test_models.py

test-install: .venv/dev adapter
	$(BIN)/pytest -q --numprocesses 2 -m install

test-peers: .venv/peers .venv/llama.cpp adapter
	$(BIN)/pytest -q --numprocesses 2 --dist worksteal -m peer

examples: .venv/examples adapter
	$(BIN)/python examples/digits.py
	$(BIN)/python examples/hybrid.py
	$(BIN)/python examples/pytorch_style/gpt.py
	$(BIN)/python examples/pytorch_style/diffusion.py
	$(BIN)/python examples/pytorch_style/ppo.py

# mypy and import-linter do not follow the package's mapping across folders, so they check an installed copy.
lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/opwright codegen --check
	rm -rf build/lib build/typed
	$(BIN)/pip install --quiet --no-deps --target build/typed .
	cd build/typed && ../../$(BIN)/mypy --strict --config-file ../../pyproject.toml --cache-dir ../mypy -p opwright
	cd build/typed && ../../$(BIN)/lint-imports --no-cache ../../pyproject.toml

format: .venv/dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix --extend-exclude generated .

adapter: .venv/base
	@$(BIN)/opwright info >/dev/null 2>&1 || sh tool/install-drivers.sh mesa-vulkan-drivers libvulkan1
	@$(BIN)/opwright info >/dev/null

.venv/base: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	touch $@

.venv/dawn: .venv/base
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dawn]'
	touch $@

.venv/lavapipe: | .venv/base
	micromamba create --yes --quiet --prefix $(CURDIR)/$@ --channel conda-forge 'mesa-lavapipe>=26.2,<27'

.venv/llama.cpp: | .venv/base
	micromamba create --yes --quiet --prefix $(CURDIR)/$@ --channel conda-forge 'llama.cpp=9222=cpu*'

.venv/dev .venv/peers .venv/examples: .venv/base
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev,$(@F)]'
	touch $@
