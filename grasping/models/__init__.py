"""What gives candidates their logits, and the files that hold it. Start reading at `model`."""
