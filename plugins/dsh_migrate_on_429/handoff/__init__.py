"""Making a history smaller: trimming it in place, or handing its task to a fresh session."""
