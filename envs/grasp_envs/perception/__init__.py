"""What every frame goes through, from depth views to a `Capture`.

The steps, in order, are `images` (clean), `fitting` (fit the table or a bin's floor), `levelling` and `fusion`.
`grasp_envs.setup.survey.survey` runs them, and its docstring is a map of the whole path.
"""
