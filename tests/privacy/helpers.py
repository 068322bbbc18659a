from memorybase.erasure.protection import user_text_models


def is_held(text):
    """Encrypted or not."""
    return any(text in str(list(model.objects.values())) for model in user_text_models())


def user(text):
    return [{"role": "user", "content": text}]
