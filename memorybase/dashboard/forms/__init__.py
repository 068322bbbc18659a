"""The forms of the dashboard, by subject. `common` has what they share."""
