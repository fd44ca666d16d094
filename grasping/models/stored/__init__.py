"""What stored checkpoints and the geometric rule act by. Its numbers never change, and tests/test_stored.py pins them.

Only the checkpoint loaders and the baselines import this package. A new architecture goes beside it, not in it.

| module | what it holds |
|---|---|
| `finger_features`, `seal_features`, `features` | the hand-made features that everything below reads |
| `rule` | the geometric rule |
| `cross_convolution` | the architecture `cross-convolution-1` |
| `two_stage_inputs`, `two_stage`, `two_stage_model` | `two-stage-1`: what it sees, how it acts, and how it learns |
| `values` | the first value functions, for pushing and digging |
| `layers`, `torch_layers`, `onnx_layers` | the layers of the last two, in numpy, in torch and as an ONNX graph |
"""
