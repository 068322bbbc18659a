"""Model-written examples, and the script that makes the readers' weights from them."""
