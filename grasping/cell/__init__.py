"""From a grasp to a moving arm. Start at `cell.Cell`, which plans a pick and its placing for an `arm.Arm`."""
