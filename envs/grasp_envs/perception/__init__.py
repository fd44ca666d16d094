"""What every frame goes through, from depth views to a `Capture`.

The steps, in order, are `images` (clean), `fitting` (fit the table or a bin's floor), `levelling` and `fusion`.
`floor` and `targets` decide what in the fused map is a thing to pick, and `remains` what keeps it from being empty.
`grasp_envs.setup.survey.survey` runs them, and its docstring is a map of the whole path.
"""
