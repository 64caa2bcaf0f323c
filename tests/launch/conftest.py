from pydoc_data.topics import topics

import pytest
from toy_folder import Toy


@pytest.fixture(scope="session")
def text(tmp_path_factory):
    """120 kB of Python's language reference, which comes with the interpreter."""
    path = tmp_path_factory.mktemp("data") / "reference.txt"
    path.write_bytes("".join(topics.values()).encode()[:120_000])
    return path


@pytest.fixture
def toy(tmp_path):
    return Toy(tmp_path / "toy")
