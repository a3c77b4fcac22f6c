"""Signing in to Cloud Storage. The search for credentials would call out, so it is replaced."""

import itertools

import pytest
from google.auth import credentials, exceptions

import jaxtts_data as jd

from ..support import speech, write, xtts
from .emulator import BUCKET


@pytest.fixture
def issued(gcs, monkeypatch):
    """The tokens that were handed out. None of them says that it expires."""
    tokens, numbers = [], itertools.count()

    class Credentials(credentials.Credentials):
        def refresh(self, request):
            self.token = f"token-{next(numbers)}"
            tokens.append(f"Bearer {self.token}")

    monkeypatch.setattr("google.auth.default", lambda scopes: (Credentials(), None))
    monkeypatch.setattr("jaxtts_data.storage.gcs._ENDPOINT", gcs.url)
    monkeypatch.delenv("STORAGE_EMULATOR_HOST")
    monkeypatch.delenv("JAXTTS_GCS_ANONYMOUS")
    return tokens


def test_a_refused_token_is_renewed_once_for_all_threads(gcs, url, issued):
    batches = jd.Batches(jd.Corpus(url), xtts(), batch_size=16)
    batches[0]
    assert {request.authorization for request in gcs.requests} == {"Bearer token-0"}
    gcs.fault = lambda request: 401 if request.authorization == issued[0] else None
    assert batches[1]["example_mask"].all()
    assert len(issued) == 2


def test_a_token_that_is_refused_during_an_upload_is_renewed(gcs, issued):
    gcs.fault = lambda r: 401 if ".arrayrecord" in r.name and r.authorization == issued[0] else None
    assert len(write(f"gs://{BUCKET}/c", speech())) == 60
    assert len(issued) == 2


def test_a_new_token_that_is_refused_too_is_not_blamed_on_roles(gcs, url, issued):
    gcs.fault = lambda request: 401
    with pytest.raises(jd.CorpusError, match=r"expired or revoked.*gcloud auth") as raised:
        jd.Corpus(url)
    assert "role" not in str(raised.value)
    assert len(gcs.requests) == 2


def test_missing_credentials(url, issued, monkeypatch):
    def default(scopes):
        raise exceptions.DefaultCredentialsError("None here")

    monkeypatch.setattr("google.auth.default", default)
    with pytest.raises(jd.CorpusError, match=r"No Google credentials.*gcloud auth"):
        jd.Corpus(url)
