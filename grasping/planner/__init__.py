"""From a capture to an action. `Policy` and `Picker` are the ways in, and both decide by one `Search`."""
