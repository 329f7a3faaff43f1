"""Events, settings and errors: the vocabulary that every other part shares."""
