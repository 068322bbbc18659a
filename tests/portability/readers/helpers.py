import io
import json
import zipfile


def briefly(value):
    """A test's id. An archive's bytes hold the time, and all workers must collect the same ids."""
    return "bytes" if isinstance(value, bytes) else repr(value)[:40]


def as_bytes(data):
    if isinstance(data, bytes):
        return data
    return (data if isinstance(data, str) else json.dumps(data, ensure_ascii=False, indent=1)).encode()


def zipped(files):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, as_bytes(data))
    return packed.getvalue()


def lines(*values):
    return "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values)
