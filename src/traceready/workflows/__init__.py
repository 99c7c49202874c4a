"""Jobs that take several steps on a live model: `capture`, `fix --model` and `fix --static`."""
