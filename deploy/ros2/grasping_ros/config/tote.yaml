# Metres and radians. In a list, give all numbers a decimal point or none. The names are those of `grasping predict`'s flags.
/**:  # Whatever the node's name and namespace.
  ros__parameters:
    gripper: parallel_80
    world_frame: base_link
    # With `workspace_file: /path/to/workspace.npz`, from `grasping workspace`, the next two are not used.
    workspace: [0.5, 0.0, 0.0]
    bin: [0.4, 0.3, 0.14]
    clear_above: 0.14
    max_tilt: 0.8
