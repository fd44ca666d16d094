#!/usr/bin/env bash
# Makes a policy like the shipped one, as exp/final/models/latest.pth, from built-in objects and generated grippers.
# The times suit 16 cores and a GPU. The runs are timed, so the weights differ from one go to the next.
set -euo pipefail
first_minutes=${1:-5} second_minutes=${2:-11}

collect() {  # ROUND POLICY MINUTES EPSILON: five kinds of world at once
    local worlds=(
        "--gripper_types generated"
        "--gripper_types generated_two_finger"
        "--gripper_types generated generated_two_finger --narrow"
        "--gripper_types generated_two_finger --bin 0.4 0.3 0.14 --target_num 8 --seq_len 10 --noise sensor"
        "--gripper_types generated_two_finger --bin 0.32 0.26 0.14 --target_num 7 --seq_len 9 --noise sensor --narrow"
    )
    for number in "${!worlds[@]}"; do
        # shellcheck disable=SC2086
        python -m grasping train --exp "round_$1_$number" --collect_only --load_checkpoint "$2" --minutes "$3" \
            --max_epsilon "$4" --min_epsilon "$4" --seed "$1$number" --num_envs 6 --num_vis 0 ${worlds[$number]} &
    done
    for job in $(jobs -p); do wait "$job"; done
}

learn() {  # NAME EPOCHS SOURCES...
    python -m grasping train --exp "$1" --learn_only --epoch "$2" --iter_per_epoch 500 --batch_size 256 \
        --snapshot_gap 4 --cache_mb 20000 --load_replay_buffer "${@:3}"
}

collect 1 shipped "$first_minutes" 0.5
learn interim 4 round_1_{0..4}
collect 2 interim "$second_minutes" 0.3
learn final 16 round_{1,2}_{0..4}
