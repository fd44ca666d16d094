"""From a capture to an action: the search over candidates, `Policy` and `Picker`."""
