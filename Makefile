# The first Python here that is known to work. PyBullet has wheels for 3.11, and is compiled for the others.
PYTHON ?= $(firstword $(foreach each,python3.11 python3.12 python3.13 python3,$(shell \
	$(each) -c 'import ensurepip, sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14))' 2>/dev/null && echo $(each))))
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo train policy test test-slow soak lint benchmark

demo: .venv/base
	$(BIN)/grasping demo $(ARGS)

train: .venv/base
	$(BIN)/python train.py --exp demo --num_envs 16 --minutes 10 --resume $(ARGS)

# How the shipped policy is made: grasps first, and then the values for pushing and digging, with the grasps' weights
# fixed. If it is stopped, the same command goes on from there.
policy: .venv/base
	$(call stage,policy_grasps,95) --scenes_per_epoch 32 --attempts_per_scene 10 --labelled_scenes 18 --label_mb 4000 \
		--iter_per_epoch 12 --max_epsilon 0.7 --min_epsilon 0.3
	$(BIN)/python -m benchmarks.ship policy_grasps exp/policy_grasps
	$(call stage,policy,10) --load_checkpoint policy_grasps --seed 1 --scenes_per_epoch 32 --iter_per_epoch 0 \
		--attempts_per_scene 1 --pushes --discount 0.7 --max_epsilon 0.6 --min_epsilon 0.25 \
		--gripper_types generated generated_two_finger
	$(BIN)/python -m benchmarks.ship policy exp/policy
	@echo "To ship it: cp exp/policy/policy.pth exp/policy/policy.onnx assets/"

# A run of this name and so many minutes in all. Given again, --minutes would add to what the run has had.
stage = $(BIN)/python train.py --exp $(1) --resume --num_envs 2 --num_vis 0 \
	$(if $(wildcard exp/$(1)/models/latest.pth),,--minutes $(2))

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
	$(if $(PYTHON),,$(error Found no Python 3.11, 3.12 or 3.13 with venv. On Ubuntu or Debian, install python3-venv, \
		python3-dev and g++. Elsewhere, get one with `uv python install 3.11`, and name it as `make train PYTHON=/its/path`))
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	@echo "Installing into .venv. Unless this is Python 3.11 on Linux, compiling PyBullet takes several minutes."
	$(INSTALL) --editable '.[arm]'
	$(BIN)/python -m compileall -q grasping envs
	$(BIN)/python -c 'from grasping import Policy; Policy.load().warm_up()'
	touch $@

.venv/dev: .venv/base
	$(INSTALL) --no-compile --editable '.[dev,ray]'
	touch $@
