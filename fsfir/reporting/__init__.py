"""Result classes, plots and the sentences of every report."""
