import pytest

from apportion._files import read_documents


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Saves text or bytes, over the last file of that name, and gives the path."""
    folder = tmp_path_factory.mktemp("files")

    def save(content, name="input.yaml"):
        path = folder / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.fixture(scope="module")
def read(saved):
    """The objects in a file with this content."""
    return lambda *file: [document.value for document in read_documents(saved(*file))]
