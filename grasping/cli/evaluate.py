"""`grasping evaluate`"""

from collections.abc import Sequence
from typing import Any

from grasping.cli.common import check_folder, check_output, parse, print_table, write_json
from grasping.evaluation import run
from grasping.evaluation.settings import Evaluate

_ROWS = 20


def evaluate(arguments: Sequence[str]) -> None:
    flags = parse(Evaluate, "evaluate", arguments)
    check_output(flags.json, "--json")
    if flags.save:
        check_folder(flags.save, "--save")
    result, filmed = run.evaluate(flags)
    write_json(flags.json, result)
    for name in ("gripper", "object"):
        groups = sorted(result[f"by_{name}"].items(), key=lambda item: item[1]["success_rate"])
        heading = name + (f" (the worst {_ROWS} of {len(groups)})" if len(groups) > _ROWS else "")
        print_table(
            [heading, "attempts", "success"], [(key, row["attempts"], _rate(row)) for key, row in groups[:_ROWS]]
        )
        print()
    print(f"Success: {_rate(result)} of {result['attempts']} attempts in {result['scenes']} scenes")
    print(f"Cleared: {result['cleared_rate']:.1%} of {result['targets']} targets; {result['lost']} left the workspace")
    print(f"Paths through unseen space: {result['warned']} of {result['motions']} motions")
    if flags.bin or flags.pushes:
        print(f"Successes per motion: {result['motion_success_rate']:.1%}, with {result['pushes']} pushes")
    if flags.bin:
        print(f"Hit the bin: {result['bin_hits']} of {result['motions']} motions")
    print("Failures:", ", ".join(f"{count} {reason}" for reason, count in result["failures"].items()) or "none")
    if flags.compare:
        _show_comparison(result["comparison"])
    if flags.save:
        from grasping.reports.pages import write_evaluation

        print("Page:", write_evaluation(flags.save, result, filmed))


def _show_comparison(comparison: dict[str, Any]) -> None:
    for label, key in (("Success", "success_rate"), ("Motions", "motion_success_rate"), ("Cleared", "cleared_rate")):
        points, low, high = (100 * value for value in (comparison[key]["difference"], *comparison[key]["ci95"]))
        print(
            f"{label} against the {comparison['result'][key]:.1%} of {comparison['policy']}: {points:+.1f} points "
            f"(paired 95% interval {low:+.1f} to {high:+.1f})" + ", which may be chance" * (low <= 0 <= high)
        )


def _rate(row: dict[str, Any]) -> str:
    return f"{row['success_rate']:.1%} (95% interval {row['ci95'][0]:.1%} to {row['ci95'][1]:.1%})"
