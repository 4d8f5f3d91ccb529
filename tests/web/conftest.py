from contextlib import closing

import pytest

from support import reports
from support.web import client_for


@pytest.fixture
def app(db, url):
    with closing(reports.build(url)) as app:
        yield app


@pytest.fixture
def client(app):
    return client_for(app)
