import pytest

import tfrl


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8", **options):
        (tmp_path / "log.CSV").write_bytes(text.encode(encoding))
        return tfrl.Episodes.load(tmp_path / "log.CSV", **options)

    return load
