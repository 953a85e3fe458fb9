"""Tables, figures, the HTML report, and comparisons between runs."""
