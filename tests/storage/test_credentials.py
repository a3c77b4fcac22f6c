"""Signing in to Cloud Storage. The search for credentials would call out, so it is replaced."""

import itertools

import google.auth
import pytest
from google.auth import credentials, exceptions

import jaxtts_data as jd

from ..support import speech, write, xtts
from .emulator import BUCKET


@pytest.fixture
def issued(gcs, monkeypatch):
    """The tokens that were handed out. None of them says that it expires."""
    tokens, numbers = [], itertools.count()

    class Credentials(credentials.CredentialsWithQuotaProject):
        def with_quota_project(self, project):
            other = Credentials()
            other._quota_project_id = project
            return other

        def refresh(self, request):
            self.token = f"token-{next(numbers)}"
            tokens.append(f"Bearer {self.token}")

    def default(scopes):
        return Credentials().with_quota_project("from-gcloud"), None

    monkeypatch.setattr("google.auth.default", default)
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


def test_a_source_of_tokens_that_is_down_is_waited_for(url, issued, monkeypatch):
    kind = type(google.auth.default([])[0])
    refresh, failures = kind.refresh, iter(range(4))

    def flaky(self, request):
        if next(failures, None) is not None:  # As a VM's credentials report it.
            raise exceptions.RefreshError("Down") from exceptions.TransportError("Down")
        refresh(self, request)

    monkeypatch.setattr(kind, "refresh", flaky)
    assert len(jd.Corpus(url)) == 60


def test_nobody_pays_for_a_bucket_without_agreeing(gcs, url, issued, monkeypatch):
    refusals = {
        None: (400, "Bucket is a requester pays bucket but no user project provided."),
        "theirs": (403, "me does not have serviceusage.services.use access to the project."),
    }
    gcs.fault = lambda request: refusals.get(request.payer)
    with pytest.raises(jd.CorpusError, match=r"agree to pay.*JAXTTS_GCS_BILLING_PROJECT"):
        jd.Corpus(url)
    monkeypatch.setenv("JAXTTS_GCS_BILLING_PROJECT", "theirs")
    with pytest.raises(jd.CorpusError, match="project theirs cannot be billed"):
        jd.Corpus(url)
    monkeypatch.setenv("JAXTTS_GCS_BILLING_PROJECT", "mine")
    gcs.requests.clear()
    assert write(f"gs://{BUCKET}/c", speech(2))[1]["id"] == "clip-1"
    assert {request.payer for request in gcs.requests} == {"mine"}
