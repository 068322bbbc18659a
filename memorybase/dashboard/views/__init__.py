"""The views of the dashboard, by subject. Each has a decorator from `dashboard.decorators`."""
