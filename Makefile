PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: train policy test test-slow soak lint benchmark

train: .venv/base
	$(BIN)/python train.py --exp demo --num_envs 16 --minutes 10 --resume $(ARGS)

# How assets/policy.pth was made: grasps in four stages, with ever more kinds of tool; then the scores' calibration; then
# the values for pushing and digging.
JAWS := generated generated_two_finger
TOOLS := $(JAWS) generated_cups generated_two_finger generated_fixed_jaw generated_two_finger generated_cups \
	generated_two_finger generated_four_finger
TRAIN := $(BIN)/python train.py
ON_TWO_CORES := --num_envs 2 --scenes_per_epoch 32 --num_vis 0
WEIGHTS_FIXED := --iter_per_epoch 0 --attempts_per_scene 1

policy: .venv/base
	$(TRAIN) --exp policy_start --minutes 4
	$(TRAIN) --exp policy_start --resume --minutes 20 --num_envs 2 --scenes_per_epoch 16 --num_vis 0 \
		--attempts_per_scene 12 --iter_per_epoch 96 --exploration_epoch 1 --gripper_types $(JAWS) $(JAWS) generated_cups
	$(TRAIN) --exp policy_start --resume --minutes 15 --iter_per_epoch 128 --cache_mb 700 --gripper_types $(TOOLS)
	$(TRAIN) --exp policy_grasps --load_checkpoint policy_start --seed 1 --minutes 27 $(ON_TWO_CORES) \
		--attempts_per_scene 12 --learning_rate 0.001 --max_epsilon 0.4 --cache_mb 700 --gripper_types $(TOOLS)
	$(TRAIN) --exp policy_scores --load_checkpoint policy_grasps --seed 2 --minutes 4 $(ON_TWO_CORES) $(WEIGHTS_FIXED) \
		--max_epsilon 0 --gripper_types $(JAWS) $(JAWS) generated_cups
	$(TRAIN) --exp policy --load_checkpoint policy_scores --seed 3 --minutes 14 $(ON_TWO_CORES) $(WEIGHTS_FIXED) \
		--pushes --discount 0.7 --max_epsilon 0.6 --min_epsilon 0.25 --gripper_types $(JAWS)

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
	$(BIN)/python -c 'from grasping import Policy; Policy.load().warm_up()'
	touch $@

.venv/dev: .venv/base
	$(INSTALL) --no-compile --editable '.[dev,ray]'
	touch $@
