def said(text, day=None, role="user", **more):
    return {
        "role": role,
        "content": text,
        **({"created_at": f"2024-03-{day:02}T12:00:00Z"} if day else {}),
        **more,
    }


def texts(items):
    return [item["content"] for item in items]
