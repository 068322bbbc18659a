from memorybase.erasure.tables import guarded_models


def is_held(text):
    """Encrypted or not."""
    return any(text in str(list(model.objects.values())) for model in guarded_models())


def user(text):
    return [{"role": "user", "content": text}]
