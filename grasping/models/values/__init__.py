"""Values over several steps: which of a scene's few `Choices` leads furthest. Nothing here needs torch.

`features` describes the choices, `learned` ranks them by two small networks, and `plain` by fixed rules.
"""
