"""One `Backend` for each target. Nothing else imports these: `backend_of` finds them by name."""
