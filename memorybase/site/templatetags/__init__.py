"""Template tags for the System page."""
