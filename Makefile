PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: train policy test test-slow soak lint benchmark

train: .venv/base
	$(BIN)/python train.py --exp demo --num_envs 16 --minutes 10 --resume $(ARGS)

# How assets/policy.pth was made: ten minutes as `make train` does, and then with cups and more kinds of jaw.
policy: .venv/base
	$(BIN)/python train.py --exp policy --minutes 10
	$(BIN)/python train.py --exp policy --resume --minutes 50 --num_envs 2 --scenes_per_epoch 16 --num_vis 0 \
		--attempts_per_scene 12 --iter_per_epoch 96 --exploration_epoch 1 \
		--gripper_types generated generated_two_finger generated generated_two_finger generated_cups
	$(BIN)/python train.py --exp policy --resume --minutes 36 --iter_per_epoch 128 --cache_mb 700 \
		--gripper_types generated generated_two_finger generated_cups generated_two_finger generated_fixed_jaw \
		generated_two_finger generated_cups generated_two_finger generated_four_finger

test: .venv/dev
	$(BIN)/pytest --numprocesses 2 --dist worksteal $(ARGS)

test-slow: .venv/dev
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m slow $(ARGS)

soak: .venv/dev
	$(BIN)/pytest -m soak $(ARGS)

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: .venv/dev
	$(BIN)/python -m benchmarks $(ARGS)

# The last two steps compile what the first run would otherwise wait for.
.venv/base: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	$(BIN)/python -m compileall -q grasping envs
	$(BIN)/python -c 'from grasping.inference.compiling import compile_kernels; compile_kernels()'
	touch $@

.venv/dev: .venv/base
	$(INSTALL) --editable '.[dev,ray]'
	touch $@
