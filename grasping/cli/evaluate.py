"""`grasping evaluate` runs `grasping.evaluation`, and prints its figures."""

from collections.abc import Sequence
from typing import Any

from grasping.cli.common import check_folder, check_output, parse, print_table, write_json
from grasping.evaluation import run
from grasping.evaluation.settings import Evaluate

_MOST_ROWS = 20  # A table shows only the worst grippers or objects, since there may be hundreds.


def evaluate(arguments: Sequence[str]) -> None:
    flags = parse(Evaluate, "evaluate", arguments)
    check_output(flags.json, "--json")
    if flags.save:
        check_folder(flags.save, "--save")
    result, filmed = run.evaluate(flags)
    write_json(flags.json, result)
    _print_worst("gripper", result["by_gripper"])
    _print_worst("object", result["by_object"])
    _print_totals(result, flags)
    if flags.compare:
        _print_comparison(result["comparison"])
    if flags.save:
        from grasping.reports.pages import write_evaluation

        print("Page:", write_evaluation(flags.save, result, filmed))


def _print_worst(heading: str, groups: dict[str, Any]) -> None:
    worst = sorted(groups, key=lambda name: groups[name]["success_rate"])[:_MOST_ROWS]
    if len(worst) < len(groups):  # In a table that is cut short anyway, those that never failed say nothing.
        worst = [name for name in worst if groups[name]["success_rate"] < 1] or worst[:1]
        heading += f" (the worst {len(worst)} of {len(groups)})"
    rows = [(name, groups[name]["attempts"], _rate(groups[name])) for name in worst]
    print_table([heading, "attempts", "success"], rows)
    print()


def _print_totals(result: dict[str, Any], flags: Evaluate) -> None:
    print(f"Success: {_rate(result)} of {result['attempts']} attempts in {result['scenes']} scenes")
    print(f"Cleared: {result['cleared_rate']:.1%} of {result['targets']} targets; {result['lost']} left the workspace")
    print(f"Motions with a warning: {result['warned']} of {result['motions']}")
    if flags.bin or flags.pushes or flags.compare:
        print(f"Successes per motion: {result['motion_success_rate']:.1%}, with {result['pushes']} pushes")
    if flags.bin:
        print(f"Hit the bin: {result['bin_hits']} of {result['motions']} motions")
    print("Failures:", ", ".join(f"{count} {reason}" for reason, count in result["failures"].items()) or "none")


def _print_comparison(comparison: dict[str, Any]) -> None:
    for label, key in (("Success", "success_rate"), ("Motions", "motion_success_rate"), ("Cleared", "cleared_rate")):
        points, low, high = (100 * value for value in (comparison[key]["difference"], *comparison[key]["ci95"]))
        caveat = ", which may be chance" if low <= 0 <= high else ""
        print(
            f"{label} against the {comparison['result'][key]:.1%} of {comparison['policy']}: {points:+.1f} points "
            f"(paired 95% interval {low:+.1f} to {high:+.1f}){caveat}"
        )


def _rate(row: dict[str, Any]) -> str:
    return f"{row['success_rate']:.1%} (95% interval {row['ci95'][0]:.1%} to {row['ci95'][1]:.1%})"
