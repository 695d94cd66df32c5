"""The interface of a method: it receives `Scores` and `Setting`, and returns `Solution`."""
